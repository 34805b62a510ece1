//! A set of kernels, compiled for each GPU on first use.

use std::ffi::CString;
use std::ptr;

use cudarc::driver::sys::{self, CUmodule};
use cuscratch_alloc::internal::{Check, Gpu};
use cuscratch_alloc::{Error, Result, Stream};
use once_cell::sync::OnceCell;

use crate::launch::Function;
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
    handle: CUmodule,
    gpu: &'static Gpu,
}

impl Module {
    /// The kernel called `name`.
    pub fn function(&self, name: &'static str) -> Result<Function> {
        let c_name = CString::new(name).map_err(|error| Error::invalid("name", error))?;
        let mut handle = ptr::null_mut();
        // SAFETY: the module is loaded, and both pointers are valid.
        unsafe { sys::cuModuleGetFunction(&mut handle, self.handle, c_name.as_ptr()) }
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
    loaded: [OnceCell<Box<K>>; Gpu::MAX],
}

impl<K: Kernels> Program<K> {
    /// A program that errors call `name`. `source` is called when it is first needed.
    pub const fn new(name: &'static str, source: fn() -> Source) -> Self {
        Self { name, source, loaded: [const { OnceCell::new() }; Gpu::MAX] }
    }

    /// The kernels for `stream`'s GPU. The first call compiles them, or reads them from
    /// [`cache_dir`](crate::cache_dir).
    pub fn load(&self, stream: &Stream) -> Result<&K> {
        let gpu = stream.queue().ok_or_else(|| Error::invalid("stream", "it is the host"))?.gpu;
        let load = || {
            let cubin = self.compile(gpu.info.compute_capability)?;
            let _bound = gpu.bind()?;
            let mut handle = ptr::null_mut();
            // SAFETY: `cubin` is NVRTC's output for this card.
            unsafe { sys::cuModuleLoadData(&mut handle, cubin.as_ptr().cast()) }
                .check("cuModuleLoadData")?;
            K::find(&Module { handle, gpu }).map(Box::new)
        };
        Ok(self.loaded[gpu.ordinal()].get_or_try_init(load)?)
    }

    /// The cubin for a compute capability. This needs NVRTC but no GPU, so tests can use it to
    /// check the code, and each kernel's parameters against its Rust signature.
    pub fn compile(&self, (major, minor): (u32, u32)) -> Result<Vec<u8>> {
        let text = self.checked_source().text();
        let architecture = format!("--gpu-architecture=sm_{major}{minor}");
        let options = [&architecture, "--std=c++17", "--device-as-default-execution-space"];
        let version = format!("{:?}", nvrtc::nvrtc_version()?);
        let key = [text.as_str(), &options.join(" "), &version];
        cache::get_or_insert(cache::cache_dir().as_deref(), &key, || {
            nvrtc::compile(self.name, &text, &options)
        })
    }

    fn checked_source(&self) -> Source {
        let mut source = (self.source)();
        let checks: String = K::signatures(&mut source.declarations)
            .into_iter()
            .map(|(name, parameters)| {
                let signature = format!("void({})", parameters.join(", "));
                let complaint = format!("Rust launches {name} as {signature}");
                format!("static_assert(SAME_TYPE<decltype({name}), {signature}>, {complaint:?});\n")
            })
            .collect();
        source.code("signatures", &checks)
    }
}

/// For tests: compiles for the oldest supported architecture, for Hopper, and for Blackwell.
pub fn assert_compiles<K: Kernels>(program: &Program<K>) {
    for capability in [(7, 5), (9, 0), (12, 0)] {
        match program.compile(capability) {
            Ok(cubin) => assert!(cubin.starts_with(b"\x7fELF"), "{} gave no cubin", program.name),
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
