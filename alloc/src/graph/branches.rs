//! Parallel branches of a graph, from the calls of one stream.
//!
//! A stream that is being captured has a *front*: the nodes that its next one will follow. Work is put on a
//! branch by emptying the front, and putting it back afterwards. What a branch makes is then
//! [marked](mark_ready) with the branch's own front, which joins that of whoever fences it.
//!
//! ```text
//! grid 0 ─┬─ map 0 ── conv ── conv ─┬─ conv ── ...
//!         └─ grid 1 ── map 0 to 1 ──┘
//! ```

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::{mem, ptr, slice};

use cudarc::driver::sys::{CUgraphNode, CUstreamCaptureStatus};

use super::Reads;
use crate::driver::{self, Check};
use crate::{Result, Stream};

/// The values of `CUstreamUpdateCaptureDependencies_flags`.
const ADD: u32 = 0;
const SET: u32 = 1;

type Front = Vec<CUgraphNode>;

struct Capture {
    stream: Stream,
    reads: Arc<Reads>,
    /// By the address of what they write.
    ready: HashMap<u64, Front>,
    /// Those that the present front follows already.
    joined: HashSet<u64>,
}

thread_local!(static CAPTURE: RefCell<Option<Capture>> = const { RefCell::new(None) });

/// `None` unless this thread is [tracking](track) `stream`.
fn with<R>(stream: &Stream, work: impl FnOnce(&mut Capture) -> R) -> Option<R> {
    CAPTURE.with_borrow_mut(|capture| capture.as_mut().filter(|it| it.stream == *stream).map(work))
}

/// Does `work`, which is being captured on `stream`, and may use branches.
///
/// It may read the memory of other streams, which goes into `reads`. Nothing orders a replay after those.
pub fn track<R>(stream: &Stream, reads: &Arc<Reads>, work: impl FnOnce() -> R) -> R {
    let (ready, joined) = Default::default();
    CAPTURE.set(Some(Capture { stream: stream.clone(), reads: reads.clone(), ready, joined }));
    scopeguard::defer!(CAPTURE.set(None));
    work()
}

/// Whether this thread is [tracking](track) `stream`.
pub fn is_tracked(stream: &Stream) -> bool {
    with(stream, |_| ()).is_some()
}

/// Puts `work` on a branch, which follows only what it fences. All of that must be
/// [marked](mark_ready), and it must share no memory with other work.
pub fn fork<R>(stream: &Stream, work: impl FnOnce() -> Result<R>) -> Result<R> {
    let Some(joined) = with(stream, |capture| mem::take(&mut capture.joined)) else {
        return work();
    };
    let trunk = front_of(stream)?;
    change_front(stream, &[], SET)?;
    let result = work();
    with(stream, |capture| capture.joined = joined);
    change_front(stream, &trunk, SET).and(result)
}

/// Says that the work so far has written the array that starts at `address`, for good.
pub fn mark_ready(stream: &Stream, address: u64) -> Result<()> {
    let mark = |capture: &mut Capture| {
        capture.ready.insert(address, front_of(stream)?);
        capture.joined.insert(address);
        Ok(())
    };
    with(stream, mark).unwrap_or(Ok(()))
}

/// A fence's part. Returns whether the stream is tracked, and so needs no other order.
pub(crate) fn order_read(stream: &Stream, home: &Stream, address: u64) -> Result<bool> {
    let order = |capture: &mut Capture| {
        if home.device() != stream.device() {
            return Ok(false);
        }
        if home != stream {
            capture.reads.note(address);
        }
        if let Some(front) = capture.ready.get(&address)
            && capture.joined.insert(address)
        {
            change_front(stream, front, ADD)?;
        }
        Ok(true)
    };
    with(stream, order).unwrap_or(Ok(false))
}

fn front_of(stream: &Stream) -> Result<Front> {
    let (queue, describe) = (stream.gpu_queue()?, driver::capture_info()?);
    let _bound = queue.bind()?;
    let mut status = CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE;
    let (mut nodes, mut len) = (ptr::null(), 0);
    // SAFETY: the places are valid to write, or optional. The nodes last until the stream's next call.
    unsafe {
        describe(
            queue.handle(),
            &mut status,
            ptr::null_mut(),
            ptr::null_mut(),
            &mut nodes,
            &mut len,
        )
        .check("cuStreamGetCaptureInfo")?;
        Ok(if len == 0 { Front::new() } else { slice::from_raw_parts(nodes, len).to_vec() })
    }
}

fn change_front(stream: &Stream, nodes: &[CUgraphNode], how: u32) -> Result<()> {
    let (queue, update) = (stream.gpu_queue()?, driver::update_capture()?);
    let _bound = queue.bind()?;
    let first = if nodes.is_empty() { ptr::null() } else { nodes.as_ptr() };
    // SAFETY: the nodes are of the graph that the stream is captured into, and are only read.
    unsafe { update(queue.handle(), first, nodes.len(), how) }
        .check("cuStreamUpdateCaptureDependencies")
}
