//! A set of kernels, compiled for each GPU on first use.

use std::ffi::CString;
use std::ptr;

use cudarc::driver::sys::{self, CUmodule};
use cuscratch_alloc::internal::{Check, Gpu};
use cuscratch_alloc::{Error, Result, Stream};
use once_cell::sync::OnceCell;

use crate::launch::Function;
use crate::together::{AnyProgram, in_parallel};
use crate::types::Declarations;
use crate::{Source, cache, nvrtc};

/// What [`kernels!`](crate::kernels) implements.
pub trait Kernels: Sized {
    /// Each kernel's name and C++ parameter types.
    fn signatures(declarations: &mut Declarations) -> Vec<(&'static str, Vec<String>)>;

    /// Finds each kernel.
    fn find(module: &Module) -> Result<Self>;
}

/// Machine code that is loaded on one GPU until the process ends.
pub struct Module {
    /// One for all kernels, or one for each.
    handles: Vec<(Option<&'static str>, CUmodule)>,
    gpu: &'static Gpu,
}

impl Module {
    /// The kernel called `name`.
    pub fn function(&self, name: &'static str) -> Result<Function> {
        let c_name = CString::new(name).map_err(|error| Error::invalid("name", error))?;
        let part = self.handles.iter().find(|(only, _)| only.is_none_or(|only| only == name));
        let (mut handle, module) = (ptr::null_mut(), part.expect("each kernel was compiled").1);
        // SAFETY: the module is loaded, and both pointers are valid.
        unsafe { sys::cuModuleGetFunction(&mut handle, module, c_name.as_ptr()) }
            .check("cuModuleGetFunction")?;
        Ok(Function {
            name,
            handle: handle as usize,
            gpu: self.gpu,
            allowed_shared_bytes: 0.into(),
        })
    }
}

/// The kernels `K` and their source. Keep it in a `static`; see the [crate]'s example.
pub struct Program<K> {
    name: &'static str,
    source: fn() -> Source,
    is_in_parts: bool,
    loaded: [OnceCell<Box<K>>; Gpu::MAX],
}

impl<K: Kernels> Program<K> {
    /// A program that errors call `name`. `source` is called when it is first needed.
    pub const fn new(name: &'static str, source: fn() -> Source) -> Self {
        Self { name, source, is_in_parts: false, loaded: [const { OnceCell::new() }; Gpu::MAX] }
    }

    /// The same, for kernels so large that each is worth compiling on a thread of its own.
    #[doc(hidden)]
    pub const fn in_parts(name: &'static str, source: fn() -> Source) -> Self {
        Self { name, source, is_in_parts: true, loaded: [const { OnceCell::new() }; Gpu::MAX] }
    }

    /// The kernels for `stream`'s GPU. The first call compiles them, or reads them from
    /// [`cache_dir`](crate::cache_dir).
    pub fn load(&self, stream: &Stream) -> Result<&K> {
        let gpu = stream.queue().ok_or_else(|| Error::invalid("stream", "it is the host"))?.gpu;
        let load = || {
            let cubins = self.compile_parts(gpu.info.compute_capability)?;
            let _bound = gpu.bind()?;
            let handles = cubins.into_iter().map(|(only, cubin)| {
                let mut handle = ptr::null_mut();
                // SAFETY: `cubin` is NVRTC's output for this card.
                unsafe { sys::cuModuleLoadData(&mut handle, cubin.as_ptr().cast()) }
                    .check("cuModuleLoadData")?;
                Ok((only, handle))
            });
            K::find(&Module { handles: handles.collect::<Result<_>>()?, gpu }).map(Box::new)
        };
        Ok(self.loaded[gpu.ordinal()].get_or_try_init(load)?)
    }

    /// The cubin for a compute capability. This needs NVRTC but no GPU, so tests can use it to
    /// check the code, and each kernel's parameters against its Rust signature.
    pub fn compile(&self, capability: (u32, u32)) -> Result<Vec<u8>> {
        compile(self.name, &self.text(None), capability)
    }

    fn compile_parts(
        &self,
        capability: (u32, u32),
    ) -> Result<Vec<(Option<&'static str>, Vec<u8>)>> {
        let names =
            K::signatures(&mut Declarations::default()).into_iter().map(|(name, _)| Some(name));
        let parts = if self.is_in_parts { names.collect() } else { vec![None] };
        let (name, parts) =
            (self.name, Vec::from_iter(parts.into_iter().map(|only| (only, self.text(only)))));
        in_parallel(&parts, |(only, text)| Ok((*only, compile(name, text, capability)?)))
            .into_iter()
            .collect()
    }

    /// With a check of each signature. All kernels but `only` become templates that nothing uses.
    fn text(&self, only: Option<&str>) -> String {
        let mut source = (self.source)();
        let checks: String = K::signatures(&mut source.declarations)
            .into_iter()
            .filter(|(name, _)| only.is_none_or(|only| only == *name))
            .map(|(name, parameters)| {
                let signature = format!("void({})", parameters.join(", "));
                let complaint = format!("Rust launches {name} as {signature}");
                format!("static_assert(SAME_TYPE<decltype({name}), {signature}>, {complaint:?});\n")
            })
            .collect();
        let text = source.code("signatures", &checks).text();
        let Some(only) = only else { return text };
        let mut pieces = text.split("\nKERNEL");
        let start = pieces.next().unwrap_or_default().to_owned();
        pieces.fold(start, |text, kernel| {
            let is_wanted =
                kernel.split('{').next().is_some_and(|head| head.contains(&format!(" {only}(")));
            text + if is_wanted { "\nKERNEL" } else { "\ntemplate <class> __global__ void" }
                + kernel
        })
    }
}

impl<K: Kernels + Send + Sync> AnyProgram for Program<K> {
    fn is_loaded(&self, gpu: &Gpu) -> bool {
        self.loaded[gpu.ordinal()].get().is_some()
    }

    fn prepare(&self, stream: &Stream) -> Result<()> {
        self.load(stream).map(drop)
    }
}

fn compile(name: &'static str, text: &str, (major, minor): (u32, u32)) -> Result<Vec<u8>> {
    let architecture = format!("--gpu-architecture=sm_{major}{minor}");
    let options = [&architecture, "--std=c++17", "--device-as-default-execution-space"];
    let version = format!("{:?}", nvrtc::nvrtc_version()?);
    let key = [text, &options.join(" "), &version];
    cache::get_or_insert(cache::cache_dir().as_deref(), &key, || {
        nvrtc::compile(name, text, &options)
    })
}

/// For tests: compiles for the oldest supported architecture, for Hopper, and for Blackwell.
pub fn assert_compiles<K: Kernels>(program: &Program<K>) {
    for capability in [(7, 5), (9, 0), (12, 0)] {
        match program.compile_parts(capability) {
            Ok(cubins) => assert!(
                cubins.iter().all(|(_, cubin)| cubin.starts_with(b"\x7fELF")),
                "{} gave no cubin",
                program.name
            ),
            Err(error) => panic!("for {capability:?}: {error}"),
        }
    }
}

/// Declares the kernels of a [`Program`], as a struct with one launching method for each.
///
/// A method takes a [`Launch`](crate::Launch) and then the kernel's arguments, which are
/// [`DeviceType`](crate::DeviceType)s. It is `unsafe`: the caller promises that the kernel stays
/// within memory that is valid on the launch's stream. See the [crate]'s example.
#[macro_export]
macro_rules! kernels {
    (
        $(#[$attribute:meta])*
        $visibility:vis struct $name:ident {
            $($(#[$doc:meta])* fn $kernel:ident($($argument:ident: $kind:ty),* $(,)?);)*
        }
    ) => {
        $(#[$attribute])*
        $visibility struct $name {
            $($kernel: $crate::internal::Function),*
        }

        impl $crate::internal::Kernels for $name {
            fn signatures(
                _declarations: &mut $crate::internal::Declarations,
            ) -> ::std::vec::Vec<(&'static str, ::std::vec::Vec<::std::string::String>)> {
                ::std::vec![$((
                    stringify!($kernel),
                    ::std::vec![$(<$kind as $crate::DeviceType>::spell(_declarations)),*],
                )),*]
            }

            fn find(module: &$crate::internal::Module) -> $crate::internal::Result<Self> {
                Ok(Self { $($kernel: module.function(stringify!($kernel))?),* })
            }
        }

        impl $name {$(
            $(#[$doc])*
            #[allow(clippy::too_many_arguments, clippy::missing_safety_doc)]
            $visibility unsafe fn $kernel(
                &self,
                launch: $crate::Launch<'_>,
                $($argument: $kind),*
            ) -> $crate::internal::Result<()> {
                // SAFETY: compiling checked the arguments' types; the rest is the caller's promise.
                unsafe { self.$kernel.launch(launch, &mut [$((&raw const $argument).cast()),*]) }
            }
        )*}
    };
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Ptr;

    kernels! {
        struct Probe {
            #[expect(dead_code)]
            fn probe(values: Ptr<f32>, count: u32);
        }
    }

    #[test]
    #[ignore = "needs NVRTC"]
    fn nvrtc_rejects_parameters_that_differ_from_the_launch() {
        let right = || Source::new().code("a.cu", "KERNEL probe(const f32*, u32) {}");
        assert_compiles(&Program::<Probe>::new("right", right));

        let wrong = || Source::new().code("b.cu", "KERNEL probe(const f32*, u64) {}");
        let error = Program::<Probe>::new("wrong", wrong).compile((9, 0)).unwrap_err();
        assert!(error.to_string().contains("Rust launches probe as void(f32 const*, u32)"));
    }
}
