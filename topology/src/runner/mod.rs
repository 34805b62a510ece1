//! Serving a function of ordinary operators as one CUDA graph.
//!
//! A runner calls its model in two ways, which the operators on its thread take note of.
//!
//! 1. A [`Survey`] is an ordinary call, with waits and exact counts. It lists the grids that are made.
//! 2. Under a [`Plan`], each of those gets a fixed capacity instead, and the inputs get padding rows, so
//!    nothing waits and the call can be captured.
//!
//! A plan assumes some things: that every grid fits, that what the model asked about grids still holds,
//! and that the weights which it has packed are the same. Each replay ends by reporting on those. If one
//! has failed, the runner surveys that input, which gives its right result or error, and plans anew.

mod buffers;
mod exchange;
mod hooks;
mod plan;
mod survey;

use std::cell::RefCell;
use std::sync::Arc;

pub use buffers::Runner;
use cuscratch_alloc::Device;
pub(crate) use hooks::{LiveRows, Origin, Planned, build, is_active, note_refusal};
use parking_lot::Mutex;
use plan::Plan;
use survey::Survey;

/// For the operators of other crates, and the runner on tensors.
pub mod internal {
    pub use super::buffers::try_each;
    pub use super::hooks::{LiveRows, constant, fork, is_active, is_padded, note_lengths, refuse};
    pub use super::plan::{Counted, Filler, Padded, Plan};
    pub use super::survey::{Extent, Settings, Survey, is_coincidence};
}

/// In which way a runner is calling its model.
#[derive(Clone)]
enum Role {
    Surveying(Arc<Mutex<Survey>>),
    Following(Arc<Plan>),
}

thread_local!(static ROLE: RefCell<Option<(Device, Role)>> = const { RefCell::new(None) });

impl Role {
    /// This thread's, for work on `device`.
    fn on(device: Device) -> Option<Self> {
        ROLE.with_borrow(|role| role.as_ref().filter(|it| it.0 == device).map(|it| it.1.clone()))
    }

    fn current() -> Option<Self> {
        ROLE.with_borrow(|role| role.as_ref().map(|it| it.1.clone()))
    }

    fn play<R>(self, device: Device, work: impl FnOnce() -> R) -> R {
        let outer = ROLE.replace(Some((device, self)));
        scopeguard::defer!(ROLE.set(outer));
        work()
    }
}
