//! Rust types that kernels can take, and how they are spelled in C++.

use std::marker::PhantomData;

use bytemuck::{Pod, Zeroable};
use cuscratch_alloc::internal::Staged;
use cuscratch_alloc::{Buffer, Fenced, ScratchBuffer};
use half::{bf16, f16};

/// A type with the same layout in Rust and in CUDA C++. [`device_struct!`](crate::device_struct)
/// implements it for a struct.
///
/// | Rust | C++ |
/// |---|---|
/// | `u8` to `u64`, `i8` to `i64`, `f32`, `f64` | the same names |
/// | [`f16`](struct@f16), [`bf16`] | structs of the same names, which convert to and from `f32` |
/// | `[T; N]` | `Array<T, N>` |
/// | [`Ptr<T>`], [`PtrMut<T>`] | `const T*`, `T*` |
pub trait DeviceType: Pod {
    /// The type's C++ name, after declaring in `declarations` all that it needs.
    #[doc(hidden)]
    fn spell(declarations: &mut Declarations) -> String;
}

/// C++ struct definitions, each after those that it uses.
#[derive(Clone, Debug, Default)]
pub struct Declarations {
    /// Each name and its definition.
    defined: Vec<(&'static str, String)>,
    pub(crate) text: String,
}

impl Declarations {
    /// Defines `name` with the layout of `T`, unless it is defined already.
    pub fn define<T>(&mut self, name: &'static str, fields: &[(String, &str)]) -> String {
        let fields: String =
            fields.iter().map(|(kind, field)| format!("    {kind} {field};\n")).collect();
        let (size, align) = (size_of::<T>(), align_of::<T>());
        let definition = format!("struct alignas({align}) {name} {{\n{fields}}};\n");
        self.define_as(name, definition + &format!("static_assert(sizeof({name}) == {size});\n"))
    }

    fn define_as(&mut self, name: &'static str, definition: String) -> String {
        match self.defined.iter().find(|(known, _)| *known == name) {
            Some((_, known)) if *known == definition => {}
            Some(_) => self.text += &format!("#error two different structs are called {name}\n"),
            None => {
                self.text += &definition;
                self.defined.push((name, definition));
            }
        }
        name.to_owned()
    }
}

macro_rules! scalars {
    ($($name:ident)*) => {$(
        impl DeviceType for $name {
            fn spell(_: &mut Declarations) -> String {
                stringify!($name).to_owned()
            }
        }
    )*};
}

scalars!(u8 u16 u32 u64 i8 i16 i32 i64 f32 f64);

impl DeviceType for f16 {
    fn spell(declarations: &mut Declarations) -> String {
        declarations.define_as("f16", include_str!("f16.cuh").to_owned())
    }
}

impl DeviceType for bf16 {
    fn spell(declarations: &mut Declarations) -> String {
        declarations.define_as("bf16", include_str!("bf16.cuh").to_owned())
    }
}

impl<T: DeviceType, const N: usize> DeviceType for [T; N] {
    fn spell(declarations: &mut Declarations) -> String {
        format!("Array<{}, {N}>", T::spell(declarations))
    }
}

macro_rules! pointer {
    ($(#[$doc:meta])* $name:ident, $spelling:literal) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug)]
        #[repr(transparent)]
        pub struct $name<T>(u64, PhantomData<T>);

        impl<T> $name<T> {
            /// The null pointer.
            pub const NULL: Self = Self::at(0);

            /// A pointer to `address`.
            pub const fn at(address: u64) -> Self {
                Self(address, PhantomData)
            }

            /// The address.
            pub const fn address(self) -> u64 {
                self.0
            }

            /// A pointer to the element `count` places further.
            pub const fn offset(self, count: usize) -> Self {
                Self::at(self.0.wrapping_add(count.wrapping_mul(size_of::<T>()) as u64))
            }
        }

        // SAFETY: it is a `u64`.
        unsafe impl<T> Zeroable for $name<T> {}
        // SAFETY: it is a `u64`.
        unsafe impl<T: Pod> Pod for $name<T> {}

        impl<T: DeviceType> DeviceType for $name<T> {
            fn spell(declarations: &mut Declarations) -> String {
                format!($spelling, T::spell(declarations))
            }
        }
    };
}

pointer! {
    /// A device address that a kernel reads. It borrows nothing.
    Ptr, "{} const*"
}

pointer! {
    /// A device address that a kernel may write. It borrows nothing.
    PtrMut, "{}*"
}

impl<T: Pod, B: ScratchBuffer> From<&Buffer<T, B>> for Ptr<T> {
    fn from(buffer: &Buffer<T, B>) -> Self {
        Self::at(buffer.device_ptr())
    }
}

impl<T: Pod> From<&Staged<T>> for Ptr<T> {
    fn from(staged: &Staged<T>) -> Self {
        Self::at(staged.device_ptr())
    }
}

impl<T: Pod> From<&Fenced<'_, T>> for Ptr<T> {
    fn from(view: &Fenced<'_, T>) -> Self {
        Self::at(view.device_ptr())
    }
}

impl<T> From<PtrMut<T>> for Ptr<T> {
    fn from(pointer: PtrMut<T>) -> Self {
        Self::at(pointer.0)
    }
}

impl<T: Pod, B: ScratchBuffer> From<&mut Buffer<T, B>> for PtrMut<T> {
    fn from(buffer: &mut Buffer<T, B>) -> Self {
        buffer.set_mark(None);
        Self::at(buffer.device_ptr())
    }
}

/// Defines `#[repr(C)]` structs that kernels see under the same names, with the same fields.
///
/// Each must derive or implement `bytemuck::Pod`, which rules out padding. A program that uses two
/// different structs of one name fails to compile.
///
/// ```
/// use bytemuck::{Pod, Zeroable};
/// use cuscratch_kernel::{Ptr, device_struct};
///
/// device_struct! {
///     #[derive(Clone, Copy, Pod, Zeroable)]
///     struct Particles {
///         positions: Ptr<[f32; 3]>,
///         count: u64,
///     }
/// }
/// ```
#[macro_export]
macro_rules! device_struct {
    ($(
        $(#[$attribute:meta])*
        $visibility:vis struct $name:ident {
            $($(#[$field_attribute:meta])* $field_visibility:vis $field:ident: $kind:ty),* $(,)?
        }
    )*) => {$(
        $(#[$attribute])*
        #[repr(C)]
        $visibility struct $name {
            $($(#[$field_attribute])* $field_visibility $field: $kind),*
        }

        impl $crate::DeviceType for $name {
            fn spell(declarations: &mut $crate::internal::Declarations) -> ::std::string::String {
                let fields =
                    [$((<$kind as $crate::DeviceType>::spell(declarations), stringify!($field))),*];
                declarations.define::<Self>(stringify!($name), &fields)
            }
        }
    )*};
}
