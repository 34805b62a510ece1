//! The buffers that a graph reads and does not own.
//!
//! A runner's closure borrows them, but it could still free one through a cell or a lock. So each
//! buffer that is dropped looks here, and the runner does not replay a graph that would read it.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

static ALL: Mutex<Vec<Weak<Reads>>> = Mutex::new(Vec::new());
/// Spares a program without runners the lock.
static HAS_ANY: AtomicBool = AtomicBool::new(false);

/// Those of one graph.
pub struct Reads {
    addresses: Mutex<BTreeSet<u64>>,
    has_lost_one: AtomicBool,
}

impl Reads {
    /// None yet.
    pub fn new() -> Arc<Self> {
        let reads = Arc::new(Self { addresses: Mutex::default(), has_lost_one: false.into() });
        let mut all = ALL.lock();
        all.retain(|other| other.strong_count() > 0);
        all.push(Arc::downgrade(&reads));
        HAS_ANY.store(true, Release);
        reads
    }

    pub(super) fn note(&self, address: u64) {
        self.addresses.lock().insert(address);
    }

    /// Whether all are still alive.
    pub fn are_alive(&self) -> bool {
        !self.has_lost_one.load(Acquire)
    }
}

pub(crate) fn note_release(addresses: Range<u64>) {
    if !HAS_ANY.load(Acquire) {
        return;
    }
    for reads in ALL.lock().iter().filter_map(Weak::upgrade) {
        if reads.addresses.lock().range(addresses.clone()).next().is_some() {
            reads.has_lost_one.store(true, Release);
        }
    }
}

#[test]
fn dropping_a_buffer_that_is_read_shows() -> crate::Result<()> {
    let (cx, reads) = (crate::Context::new(crate::Stream::host()), Reads::new());
    let (read, other) = (cx.upload(&[1u32, 2])?, cx.upload(&[3u32])?);
    reads.note(read.device_ptr() + 4);
    drop(other);
    assert!(reads.are_alive());
    drop(read);
    assert!(!reads.are_alive());
    Ok(())
}
