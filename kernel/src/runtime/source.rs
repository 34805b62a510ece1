//! The text of a program.

use std::fmt::Display;
use std::path::PathBuf;

use super::target::Architecture;
use super::types::{Declarations, DeviceType};

const PRELUDE: &str = include_str!("prelude.cuh");

/// CUDA C++ 17 for one [`Program`](crate::Program), put together from parts.
///
/// The compiler sees a short prelude (the integer names, `Array`, `KERNEL`, `thread_index()`, warp
/// and block sums), then all declared structs and constants, then the code in the order given.
/// It includes no file, so no CUDA toolkit is needed, but see [`Self::include_folder`]. For half
/// precision, name [`f16`](struct@crate::f16) or [`bf16`](crate::bf16) in a kernel's parameters or in
/// [`Self::declare`].
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Source {
    pub(crate) declarations: Declarations,
    code: String,
    pub(crate) include_folders: Vec<PathBuf>,
    pub(crate) needs: Architecture,
    pub(crate) is_in_parts: bool,
}

impl Source {
    /// An empty program.
    pub fn new() -> Self {
        Self::default()
    }

    /// Defines the struct `T`. Those that a kernel's parameters use are defined without this.
    pub fn declare<T: DeviceType>(mut self) -> Self {
        T::spell(&mut self.declarations);
        self
    }

    /// Makes `name` another name for `T`.
    pub fn alias<T: DeviceType>(mut self, name: &str) -> Self {
        let kind = T::spell(&mut self.declarations);
        self.declarations.text += &format!("using {name} = {kind};\n");
        self
    }

    /// Defines a `constexpr` number, so that its value has one home, in Rust.
    pub fn constant<T: DeviceType + Display>(mut self, name: &str, value: T) -> Self {
        let kind = T::spell(&mut self.declarations);
        // Rust prints a large float without a point, where C++ would read an integer.
        let mut value = value.to_string();
        value += if kind.starts_with('f') && !value.contains('.') { ".0" } else { "" };
        self.declarations.text += &format!("constexpr {kind} {name} = {value};\n");
        self
    }

    /// Appends `text`. Compiler messages about it cite `file_name`.
    pub fn code(mut self, file_name: &str, text: &str) -> Self {
        self.code += &format!("#line 1 {file_name:?}\n{text}\n");
        self
    }

    /// Lets the code `#include` the files in `folder`, such as a toolkit's or a library's headers.
    ///
    /// They may change unseen, so such a program is not cached on disk: each process compiles it.
    pub fn include_folder(mut self, folder: impl Into<PathBuf>) -> Self {
        self.include_folders.push(folder.into());
        self
    }

    /// Appends all of `inner`, in a C++ namespace.
    #[doc(hidden)]
    pub fn with_namespace(mut self, name: &str, inner: Self) -> Self {
        self.code += &inner.into_namespace(name).code;
        self
    }

    /// Moves all that is here so far into a C++ namespace, out of the way of what follows.
    pub fn into_namespace(self, name: &str) -> Self {
        let code = format!("namespace {name} {{\n{}{}}}\n", self.declarations.text, self.code);
        Self { declarations: Declarations::default(), code, ..self }
    }

    /// For code that uses instructions which not every card has.
    #[doc(hidden)]
    pub fn needing(self, needs: Architecture) -> Self {
        Self { needs, ..self }
    }

    /// For kernels so large that each is worth compiling on a thread of its own.
    #[doc(hidden)]
    pub fn in_parts(self) -> Self {
        Self { is_in_parts: true, ..self }
    }

    pub(crate) fn text(&self) -> String {
        [PRELUDE, &self.declarations.text, &self.code].concat()
    }
}
