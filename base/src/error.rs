//! The one error type of all cuscratch libraries.

use std::fmt::Display;
use std::io;
use std::path::PathBuf;

use crate::Device;

/// The result of a cuscratch call.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed. A failed call leaves its inputs as they were and holds no memory.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A pool could not serve a request. Freeing memory and calling again may succeed.
    #[error("out of memory: could not allocate {bytes} bytes")]
    #[non_exhaustive]
    OutOfMemory {
        /// The size of the request.
        bytes: usize,
    },

    /// A result would exceed a limit, which was seen before allocating it.
    #[error("the result needs at least {bytes} bytes, over the limit of {limit}: {hint}")]
    #[non_exhaustive]
    TooLarge {
        /// A lower bound on the result's size.
        bytes: u64,
        /// The limit that it exceeds.
        limit: u64,
        /// What to change.
        hint: &'static str,
    },

    /// An argument breaks the function's contract.
    #[error("invalid `{argument}`: {reason}")]
    #[non_exhaustive]
    InvalidArgument {
        /// The argument's name.
        argument: &'static str,
        /// What is wrong with it.
        reason: String,
    },

    /// An input holds a NaN or an infinity.
    #[error("row {row} of `{argument}` is not finite")]
    #[non_exhaustive]
    NonFinite {
        /// The argument's name.
        argument: &'static str,
        /// The first such row.
        row: usize,
    },

    /// A voxel coordinate of the result does not fit an `i32`.
    #[error("{what} is outside the 32-bit range of voxel coordinates")]
    #[non_exhaustive]
    OutOfRange {
        /// The row or member at fault.
        what: String,
    },

    /// An input is not on the context's device.
    #[error("`{argument}` is on {found}, but the call runs on {expected}")]
    #[non_exhaustive]
    DeviceMismatch {
        /// The argument's name.
        argument: &'static str,
        /// The context's device.
        expected: Device,
        /// The argument's device.
        found: Device,
    },

    /// The stream is being captured into a graph, and the call cannot be replayed.
    #[error("{what} cannot be captured in a CUDA graph")]
    #[non_exhaustive]
    Capture {
        /// The step that cannot be replayed.
        what: String,
    },

    /// A driver, library or device is missing or too old.
    #[error("{what}; {remedy}")]
    #[non_exhaustive]
    Unavailable {
        /// What is missing.
        what: String,
        /// How to get it.
        remedy: &'static str,
    },

    /// NVRTC rejected a program.
    #[error("could not compile `{program}`: {log}")]
    #[non_exhaustive]
    Compile {
        /// The program's name.
        program: &'static str,
        /// The compiler's messages.
        log: String,
    },

    /// A call to the CUDA driver failed.
    #[error("{call} failed with {status}")]
    #[non_exhaustive]
    Cuda {
        /// The driver function.
        call: &'static str,
        /// The name of its status code.
        status: String,
    },

    /// Bytes are damaged, or hold something that cannot be read.
    #[error("{}{reason}", path.as_ref().map_or(String::new(), |path| format!("{}: ", path.display())))]
    #[non_exhaustive]
    Format {
        /// The file, if they came from one.
        path: Option<PathBuf>,
        /// What is wrong with them.
        reason: String,
    },

    /// A file could not be read or written.
    #[error("{}: {cause}", path.display())]
    #[non_exhaustive]
    Io {
        /// The file.
        path: PathBuf,
        /// The operating system's error.
        cause: io::Error,
    },

    /// A call to libtorch failed.
    #[error("libtorch: {message}")]
    #[non_exhaustive]
    Torch {
        /// What it said.
        message: String,
    },

    /// An allocator failed for a reason of its own.
    #[error("allocator failed: {0:#}")]
    Allocator(anyhow::Error),

    /// Determinism is required, and the call cannot comply.
    #[error("determinism is required, but a GPU rounds {what} differently from run to run")]
    #[non_exhaustive]
    Nondeterministic {
        /// The result that would differ.
        what: &'static str,
    },

    /// An earlier rebuild did not fit its batch of fixed capacity, so results since then lack its voxels.
    /// Waits on its stream fail until the batch's `grow` or `take_overflow` is called.
    #[error("a batch of fixed capacity has overflowed: {reason}")]
    #[non_exhaustive]
    Overflow {
        /// What it has, what it needs, and what to do.
        reason: String,
    },
}

impl Error {
    /// An [`Error::OutOfMemory`], for an allocator to return.
    pub fn out_of_memory(bytes: usize) -> Self {
        Self::OutOfMemory { bytes }
    }

    /// An [`Error::Io`].
    pub fn io(path: impl Into<PathBuf>, cause: io::Error) -> Self {
        Self::Io { path: path.into(), cause }
    }

    /// An [`Error::InvalidArgument`].
    pub fn invalid(argument: &'static str, reason: impl Display) -> Self {
        Self::InvalidArgument { argument, reason: reason.to_string() }
    }
}

/// Constructors for the other cuscratch crates, which `#[non_exhaustive]` keeps from the fields.
#[doc(hidden)]
impl Error {
    pub fn too_large(bytes: u64, limit: u64, hint: &'static str) -> Self {
        Self::TooLarge { bytes, limit, hint }
    }

    /// Says of an invalid argument where it was found, for a call that has several of its name.
    #[must_use]
    pub fn within(self, place: impl Display) -> Self {
        match self {
            Self::InvalidArgument { argument, reason } => {
                Self::invalid(argument, format!("in {place}, {reason}"))
            }
            other => other,
        }
    }

    pub fn non_finite(argument: &'static str, row: usize) -> Self {
        Self::NonFinite { argument, row }
    }

    pub fn out_of_range(what: impl Display) -> Self {
        Self::OutOfRange { what: what.to_string() }
    }

    pub fn overflow(reason: impl Display) -> Self {
        Self::Overflow { reason: reason.to_string() }
    }

    pub fn unavailable(what: impl Display, remedy: &'static str) -> Self {
        Self::Unavailable { what: what.to_string(), remedy }
    }

    pub fn capture(what: impl Display) -> Self {
        Self::Capture { what: what.to_string() }
    }

    pub fn cuda(call: &'static str, status: String) -> Self {
        Self::Cuda { call, status }
    }

    pub fn nondeterministic(what: &'static str) -> Self {
        Self::Nondeterministic { what }
    }

    pub fn compile(program: &'static str, log: impl Display) -> Self {
        Self::Compile { program, log: log.to_string() }
    }

    pub fn format(path: Option<PathBuf>, reason: impl Display) -> Self {
        Self::Format { path, reason: reason.to_string() }
    }

    pub fn device_mismatch(argument: &'static str, expected: Device, found: Device) -> Self {
        Self::DeviceMismatch { argument, expected, found }
    }

    pub fn torch(message: impl Display) -> Self {
        Self::Torch { message: message.to_string() }
    }
}
