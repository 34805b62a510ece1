//! One loaded NVRTC. cudarc can load only one, and takes the first that it finds.

use std::ffi::{CStr, CString, c_char, c_int};
use std::path::Path;
use std::ptr;

use cudarc::nvrtc::sys::nvrtcProgram as Handle;
use cuscratch_alloc::{Error, Result};
use libloading::Library;

use super::choice::Abilities;
use crate::runtime::target::Target;

/// 0 is success.
type Status = c_int;
type Strings = *const *const c_char;
type Create = unsafe extern "C" fn(
    *mut Handle,
    *const c_char,
    *const c_char,
    c_int,
    Strings,
    Strings,
) -> Status;

/// The two functions that read one product of a compilation.
struct Product {
    size: unsafe extern "C" fn(Handle, *mut usize) -> Status,
    read: unsafe extern "C" fn(Handle, *mut u8) -> Status,
}

pub(crate) struct Compiler {
    abilities: Abilities,
    create: Create,
    compile: unsafe extern "C" fn(Handle, c_int, Strings) -> Status,
    destroy: unsafe extern "C" fn(*mut Handle) -> Status,
    describe: unsafe extern "C" fn(Status) -> *const c_char,
    log: Product,
    cubin: Product,
    ptx: Product,
}

impl AsRef<Abilities> for Compiler {
    fn as_ref(&self) -> &Abilities {
        &self.abilities
    }
}

impl Compiler {
    /// Loads the library for good. `None` if there is none, or it is older than 11.2.
    pub(super) fn load(path: &Path) -> Option<Self> {
        type Ask = unsafe extern "C" fn(*mut c_int) -> Status;
        type AskTwo = unsafe extern "C" fn(*mut c_int, *mut c_int) -> Status;
        // SAFETY: loading NVRTC runs only its own initializers, and it is never unloaded. The
        // functions have the types of `nvrtc.h`, and are given valid places to write.
        unsafe {
            let library = Box::leak(Box::new(Library::new(path).ok()?));
            let (mut major, mut minor, mut count) = (0, 0, 0);
            library.get::<AskTwo>("nvrtcVersion").ok()?(&mut major, &mut minor);
            library.get::<Ask>("nvrtcGetNumSupportedArchs").ok()?(&mut count);
            let mut numbers = vec![0; count as usize];
            library.get::<Ask>("nvrtcGetSupportedArchs").ok()?(numbers.as_mut_ptr());
            let capabilities = numbers.into_iter().map(|sm| (sm as u32 / 10, sm as u32 % 10));

            // NVRTC asks for this one by name alone, which finds it only if it is loaded already.
            let builtins = path.with_file_name(format!("libnvrtc-builtins.so.{major}.{minor}"));
            std::mem::forget(Library::new(builtins));

            let product = |name: &str| {
                let size = *library.get(format!("nvrtcGet{name}Size")).ok()?;
                Some(Product { size, read: *library.get(format!("nvrtcGet{name}")).ok()? })
            };
            Some(Self {
                abilities: Abilities {
                    version: (major as u32, minor as u32),
                    capabilities: capabilities.collect(),
                },
                create: *library.get("nvrtcCreateProgram").ok()?,
                compile: *library.get("nvrtcCompileProgram").ok()?,
                destroy: *library.get("nvrtcDestroyProgram").ok()?,
                describe: *library.get("nvrtcGetErrorString").ok()?,
                log: product("ProgramLog")?,
                cubin: product("CUBIN")?,
                ptx: product("PTX")?,
            })
        }
    }

    pub(crate) fn version(&self) -> (u32, u32) {
        self.abilities.version
    }

    /// A cubin, or PTX with its final zero.
    pub(crate) fn compile(
        &self,
        name: &'static str,
        text: &str,
        target: Target,
        options: &[&str],
    ) -> Result<Vec<u8>> {
        let c_string = |text| CString::new(text).map_err(|error| Error::compile(name, error));
        let options = options.iter().copied().map(c_string).collect::<Result<Vec<_>>>()?;
        let pointers = Vec::from_iter(options.iter().map(|option| option.as_ptr()));
        let (text, c_name, none) = (c_string(text)?, c_string(name)?, ptr::null());
        let product = if matches!(target, Target::Cubin(_)) { &self.cubin } else { &self.ptx };
        // SAFETY: the strings outlive the program, which is destroyed once, after its last use.
        unsafe {
            let mut program = ptr::null_mut();
            let status =
                match (self.create)(&mut program, text.as_ptr(), c_name.as_ptr(), 0, none, none) {
                    0 => (self.compile)(program, pointers.len() as c_int, pointers.as_ptr()),
                    failure => failure,
                };
            let result = if status == 0 { product.of(program) } else { Err(status) };
            let result = result.map_err(|status| {
                let log = self.log.of(program).unwrap_or_default();
                let log = CStr::from_bytes_until_nul(&log).unwrap_or_default().to_string_lossy();
                let status = CStr::from_ptr((self.describe)(status)).to_string_lossy();
                Error::compile(name, format!("{status}\n{log}"))
            });
            (self.destroy)(&mut program);
            result
        }
    }
}

impl Product {
    /// # Safety
    /// `program` must be null, or alive and of the same library.
    unsafe fn of(&self, program: Handle) -> Result<Vec<u8>, Status> {
        let check = |status| if status == 0 { Ok(()) } else { Err(status) };
        let mut size = 0;
        // SAFETY: the caller's promise, and `bytes` has the size that NVRTC asks for.
        unsafe {
            check((self.size)(program, &mut size))?;
            let mut bytes = vec![0; size];
            check((self.read)(program, bytes.as_mut_ptr())).map(|()| bytes)
        }
    }
}
