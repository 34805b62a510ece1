//! Trouble that queued work has met, which the next wait for the host reports.
//!
//! An operator that does not wait cannot fail for what it finds on the device. It writes that to a
//! notice in host memory instead, and posts the notice on its stream. A wait that would hand results to
//! the host then looks at the stream's notices, which costs it no copy.

use std::marker::PhantomData;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::thread::{self, ThreadId};

use bytemuck::Pod;
use parking_lot::Mutex;

use crate::gpu::Gpu;
use crate::mailbox::Pinned;
use crate::stream::Queue;
use crate::{Error, Result, Stream};

const WORDS: usize = 7;

type Words = [u64; WORDS];

static POSTED: Mutex<Vec<(Place, Arc<Record>)>> = Mutex::new(Vec::new());
/// Freeing pinned memory would wait for the whole GPU.
static IDLE: [Mutex<Vec<Pinned>>; Gpu::MAX] = [const { Mutex::new(Vec::new()) }; Gpu::MAX];

/// A stream. On the host a thread does its own work, so each is a stream of its own.
#[derive(Clone, Copy, PartialEq)]
enum Place {
    Host(ThreadId),
    Gpu { ordinal: usize, handle: usize },
}

impl Place {
    fn of(queue: Option<&Queue>) -> Self {
        match queue {
            None => Self::Host(thread::current().id()),
            Some(queue) => {
                Self::Gpu { ordinal: queue.gpu.ordinal(), handle: queue.handle().addr() }
            }
        }
    }
}

#[derive(Default)]
#[repr(C)]
struct Contents {
    words: [AtomicU64; WORDS],
    /// Whether the results that the trouble spoilt are still in place. Taking the words leaves it.
    is_spoilt: AtomicU64,
}

struct Record {
    /// For a GPU, the contents are here instead.
    pinned: Option<Pinned>,
    on_host: Contents,
    /// It is also told whether the notice still has its owner.
    explain: Box<dyn Fn(Words, bool) -> Error + Send + Sync>,
    has_owner: AtomicBool,
    /// Whether a wait has failed with it since it was last posted.
    is_reported: AtomicBool,
}

impl Record {
    fn contents(&self) -> &Contents {
        // SAFETY: the block is that large and aligned, and the host touches it only through atomics.
        self.pinned.as_ref().map_or(&self.on_host, |block| unsafe { &*(block.address as *const _) })
    }

    fn load(&self) -> Words {
        self.contents().words.each_ref().map(|word| word.load(Relaxed))
    }

    fn store(&self, words: Words) {
        self.contents()
            .words
            .iter()
            .zip(words)
            .for_each(|(word, value)| word.store(value, Relaxed));
    }

    /// Once its owner is gone, nobody can take it, so it is reported only once.
    fn is_due(&self) -> bool {
        self.load() != [0; WORDS]
            && (self.has_owner.load(Relaxed) || !self.is_reported.load(Relaxed))
    }
}

impl Drop for Record {
    fn drop(&mut self) {
        if let Some(block) = self.pinned.take() {
            IDLE[block.gpu.ordinal()].lock().push(block);
        }
    }
}

/// A `T` that is all zeros until some work meets trouble. From then until it is taken, waits fail on
/// the streams that it is posted on.
pub struct Notice<T> {
    record: Arc<Record>,
    contents: PhantomData<T>,
}

/// A [`Notice`] as those see it who read the results that it is about.
#[derive(Clone)]
pub struct Watch(Arc<Record>);

impl Watch {
    /// Posts the notice on `stream`, and says whether the results are spoilt though no wait there
    /// would report it any more. It waits only if the last that the host knows of them is so.
    pub fn is_spoilt_unnoticed(&self, stream: &Stream) -> Result<bool> {
        let place = Place::of(stream.queue());
        post(&self.0, place);
        let is_so = || self.is_spoilt() && first_due(place).is_none();
        match stream.queue() {
            _ if !is_so() => Ok(false),
            None => Ok(true),
            Some(queue) if queue.is_capturing()? => Ok(false),
            // Work that is still queued may put them right.
            Some(queue) => queue.synchronize().map(|()| is_so()),
        }
    }

    /// As of the last wait for the work that writes it.
    pub fn is_spoilt(&self) -> bool {
        self.0.contents().is_spoilt.load(Relaxed) != 0
    }
}

/// For work that will write the notice, or give results that depend on it.
fn post(record: &Arc<Record>, place: Place) {
    record.is_reported.store(false, Relaxed);
    let mut posted = POSTED.lock();
    if !posted.iter().any(|(at, other)| *at == place && Arc::ptr_eq(other, record)) {
        posted.push((place, record.clone()));
    }
}

fn first_due(place: Place) -> Option<Arc<Record>> {
    let posted = POSTED.lock();
    posted.iter().find(|(at, record)| *at == place && record.is_due()).map(|(_, due)| due.clone())
}

fn decode<T: Pod>(words: Words) -> T {
    const { assert!(size_of::<T>() <= size_of::<Words>()) };
    bytemuck::pod_read_unaligned(&bytemuck::bytes_of(&words)[..size_of::<T>()])
}

impl<T: Pod> Notice<T> {
    /// One that is posted on `stream`. `explain` gives the error for what has been written, and is
    /// told whether the notice can still be taken.
    pub fn new(
        stream: &Stream,
        explain: impl Fn(T, bool) -> Error + Send + Sync + 'static,
    ) -> Result<Self> {
        Self::unposted(stream, explain).inspect(|notice| notice.post(stream))
    }

    /// One that makes no wait fail, for an owner who [takes](Self::take) it after all its work.
    pub fn unposted(
        stream: &Stream,
        explain: impl Fn(T, bool) -> Error + Send + Sync + 'static,
    ) -> Result<Self> {
        let pin = |&Queue { gpu, .. }: &Queue| {
            let idle = IDLE[gpu.ordinal()].lock().pop();
            idle.map_or_else(|| Pinned::new(gpu, size_of::<Contents>()), Ok)
        };
        let record = Record {
            pinned: stream.queue().map(pin).transpose()?,
            on_host: Default::default(),
            explain: Box::new(move |words, has_owner| explain(decode(words), has_owner)),
            has_owner: true.into(),
            is_reported: false.into(),
        };
        record.store([0; WORDS]);
        record.contents().is_spoilt.store(0, Relaxed);
        Ok(Self { record: record.into(), contents: PhantomData })
    }

    /// For a stream whose work writes it, or depends on the work that does.
    pub fn post(&self, stream: &Stream) {
        post(&self.record, Place::of(stream.queue()));
    }

    /// For the owner of the results.
    pub fn watch(&self) -> Watch {
        Watch(self.record.clone())
    }

    /// For kernels on the streams that it is posted on: the address of the `T`, and of a `u64` that
    /// says whether the results are spoilt.
    pub fn device_ptrs(&self) -> (u64, u64) {
        let Contents { words, is_spoilt } = self.record.contents();
        (words.as_ptr() as u64, is_spoilt.as_ptr() as u64)
    }

    /// For the CPU back end.
    pub fn set_spoilt(&mut self, is_spoilt: bool) {
        self.record.contents().is_spoilt.store(is_spoilt.into(), Relaxed);
    }

    /// For the CPU back end.
    pub fn update(&mut self, change: impl FnOnce(&mut T)) {
        let mut words = self.record.load();
        change(bytemuck::from_bytes_mut(&mut bytemuck::bytes_of_mut(&mut words)[..size_of::<T>()]));
        self.record.store(words);
    }

    /// Waits for `stream`, whatever its notices say, and leaves zeros.
    pub fn take(&mut self, stream: &Stream) -> Result<T> {
        stream.queue().map_or(Ok(()), Queue::synchronize)?;
        let words = self.record.load();
        self.record.store([0; WORDS]);
        Ok(decode(words))
    }
}

impl<T> Drop for Notice<T> {
    fn drop(&mut self) {
        self.record.has_owner.store(false, Relaxed);
        // A GPU's queued work may still write it, so there a later wait takes it down.
        if self.record.pinned.is_none() && !self.record.is_due() {
            POSTED.lock().retain(|(_, record)| !Arc::ptr_eq(record, &self.record));
        }
    }
}

/// Fails with the first notice on this stream that is due.
pub(crate) fn report(queue: Option<&Queue>) -> Result<()> {
    report_at(Place::of(queue))
}

/// The same for the host's work on any thread.
pub(crate) fn report_of(thread: ThreadId) -> Result<()> {
    report_at(Place::Host(thread))
}

fn report_at(place: Place) -> Result<()> {
    let Some(record) = first_due(place) else { return Ok(()) };
    record.is_reported.store(true, Relaxed);
    Err((record.explain)(record.load(), record.has_owner.load(Relaxed)))
}

/// Waits for all of a stream's work, and then [`report`]s.
pub(crate) fn wait_and_report(queue: Option<&Queue>) -> Result<()> {
    let place = Place::of(queue);
    let is_orphan =
        |(at, record): &&(Place, Arc<Record>)| *at == place && !record.has_owner.load(Relaxed);
    let orphans = Vec::from_iter(POSTED.lock().iter().filter(is_orphan).map(|(_, it)| it.clone()));
    queue.map_or(Ok(()), Queue::synchronize)?;
    let outcome = report(queue);
    // Nothing can write those any more.
    for orphan in orphans.iter().filter(|orphan| !orphan.is_due()) {
        POSTED.lock().retain(|(at, record)| *at != place || !Arc::ptr_eq(record, orphan));
    }
    outcome
}

/// For a stream that goes on to serve somebody else.
pub(crate) fn take_all_down(queue: &Queue) {
    let place = Place::of(Some(queue));
    let is_posted = POSTED.lock().iter().any(|(at, _)| *at == place);
    if is_posted && queue.synchronize().is_ok() {
        POSTED.lock().retain(|(at, _)| *at != place);
    }
}
