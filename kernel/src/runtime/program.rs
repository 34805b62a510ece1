//! A set of kernels, compiled for each GPU on first use.

use std::ffi::CString;
use std::ptr;

use cudarc::driver::sys::{self, CUmodule};
use cuscratch_alloc::internal::{Check, Gpu};
use cuscratch_alloc::{Error, Result, Stream};
use once_cell::sync::OnceCell;

use super::cache;
use super::launch::Function;
use super::nvrtc::{self, Compiler};
use super::source::Source;
use super::target::Target;
use super::together::{AnyProgram, in_parallel};
use super::types::Declarations;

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
    target: Target,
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
            target: self.target,
            allowed_shared_bytes: 0.into(),
        })
    }
}

/// The kernels `K` and their source. Keep it in a `static`; see the [crate]'s example.
pub struct Program<K> {
    name: &'static str,
    origin: Origin,
    loaded: [OnceCell<Box<K>>; Gpu::MAX],
}

enum Origin {
    Function(fn() -> Source),
    Variant(Source),
}

/// The code of one kernel, or of all.
type Part = (Option<&'static str>, Vec<u8>);

impl<K: Kernels> Program<K> {
    /// A program that errors call `name`. `source` is called when it is first needed.
    pub const fn new(name: &'static str, source: fn() -> Source) -> Self {
        let loaded = [const { OnceCell::new() }; Gpu::MAX];
        Self { name, origin: Origin::Function(source), loaded }
    }

    pub(super) fn of(name: &'static str, source: Source) -> Self {
        let loaded = [const { OnceCell::new() }; Gpu::MAX];
        Self { name, origin: Origin::Variant(source), loaded }
    }

    /// The kernels for `stream`'s GPU. The first call compiles them, or reads them from
    /// [`cache_dir`](crate::cache_dir).
    pub fn load(&self, stream: &Stream) -> Result<&K> {
        let gpu = stream.gpu_queue()?.gpu;
        let load = || {
            let (compiler, target) = nvrtc::for_card(&gpu.info)?;
            self.load_on(gpu, compiler, target).map(Box::new)
        };
        Ok(self.loaded[gpu.ordinal()].get_or_try_init(load)?)
    }

    /// The cubin for a compute capability. This needs NVRTC but no GPU, so tests can use it to
    /// check the code, and each kernel's parameters against its Rust signature.
    pub fn compile(&self, capability: (u32, u32)) -> Result<Vec<u8>> {
        let (compiler, target) = nvrtc::find(None, capability)?;
        compile(self.name, &checked::<K>(self.source(), None), None, compiler, target)
    }

    fn source(&self) -> Source {
        match &self.origin {
            Origin::Function(source) => source(),
            Origin::Variant(source) => source.clone(),
        }
    }

    fn load_on(&self, gpu: &'static Gpu, compiler: &Compiler, target: Target) -> Result<K> {
        let parts = self.compile_parts(compiler, target)?;
        let _bound = gpu.bind()?;
        let handles = parts.into_iter().map(|(only, code)| {
            let mut handle = ptr::null_mut();
            // SAFETY: `code` is NVRTC's output for this card.
            unsafe { sys::cuModuleLoadData(&mut handle, code.as_ptr().cast()) }
                .check("cuModuleLoadData")?;
            Ok((only, handle))
        });
        K::find(&Module { handles: handles.collect::<Result<_>>()?, gpu, target })
    }

    fn compile_parts(&self, compiler: &Compiler, target: Target) -> Result<Vec<Part>> {
        let (name, source) = (self.name, self.source());
        let kernels = K::signatures(&mut Declarations::default()).into_iter();
        let parts = match source.is_in_parts {
            true => kernels.map(|(kernel, _)| Some(kernel)).collect(),
            false => vec![None],
        };
        let compile_part = |&only: &_| {
            Ok((only, compile(name, &checked::<K>(source.clone(), only), only, compiler, target)?))
        };
        in_parallel(&parts, compile_part).into_iter().collect()
    }
}

/// With a check of each signature, or of `only`'s.
fn checked<K: Kernels>(mut source: Source, only: Option<&str>) -> Source {
    let checks: String = K::signatures(&mut source.declarations)
        .into_iter()
        .filter(|(name, _)| only.is_none_or(|only| only == *name))
        .map(|(name, parameters)| {
            let signature = format!("void({})", parameters.join(", "));
            let complaint = format!("Rust launches {name} as {signature}");
            format!("static_assert(SAME_TYPE<decltype({name}), {signature}>, {complaint:?});\n")
        })
        .collect();
    source.code("signatures", &checks)
}

/// All kernels but `only` become templates that nothing uses.
fn with_one_kernel(text: &str, only: &str) -> String {
    let mut pieces = text.split("\nKERNEL");
    let start = pieces.next().unwrap_or_default().to_owned();
    pieces.fold(start, |text, kernel| {
        let is_wanted =
            kernel.split('{').next().is_some_and(|head| head.contains(&format!(" {only}(")));
        text + if is_wanted { "\nKERNEL" } else { "\ntemplate <class> __global__ void" } + kernel
    })
}

impl<K: Kernels + Send + Sync> AnyProgram for Program<K> {
    fn is_loaded(&self, gpu: &Gpu) -> bool {
        self.loaded[gpu.ordinal()].get().is_some()
    }

    fn prepare(&self, stream: &Stream) -> Result<()> {
        self.load(stream).map(drop)
    }
}

fn compile(
    name: &'static str,
    source: &Source,
    only: Option<&str>,
    compiler: &Compiler,
    target: Target,
) -> Result<Vec<u8>> {
    if source.needs > target.architecture() {
        return Err(Error::compile(name, format!("{target:?} lacks {:?}", source.needs)));
    }
    let text = only.map_or_else(|| source.text(), |only| with_one_kernel(&source.text(), only));
    let architecture = target.option(source.needs);
    let mut options = vec![&*architecture, "--std=c++17", "--device-as-default-execution-space"];
    let folders = source.include_folders.iter();
    let folders = Vec::from_iter(folders.map(|path| format!("--include-path={}", path.display())));
    options.extend(folders.iter().map(String::as_str));
    let key = [&*text, &options.join(" "), &format!("{:?}", compiler.version())];
    let cache = cache::cache_dir().filter(|_| folders.is_empty());
    cache::get_or_insert(cache.as_deref(), &key, || compiler.compile(name, &text, target, &options))
}

/// For tests: compiles for the oldest supported architecture, for Hopper, and for Blackwell, or for
/// those of them that have what the program needs.
pub fn assert_compiles<K: Kernels>(program: &Program<K>) {
    for capability in [(7, 5), (9, 0), (12, 0)] {
        let (compiler, target) = nvrtc::find(None, capability).unwrap();
        if program.source().needs <= target.architecture() {
            let parts = program.compile_parts(compiler, target);
            let parts = parts.unwrap_or_else(|error| panic!("for {capability:?}: {error}"));
            let is_cubin = |(_, code): &Part| code.starts_with(b"\x7fELF");
            assert!(parts.iter().all(is_cubin), "{} gave no cubin", program.name);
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
mod tests;
