//! Compiling side by side, which shortens an operator's first call.

use std::{panic, ptr, thread};

use cuscratch_alloc::internal::Gpu;
use cuscratch_alloc::{Result, Stream};

/// Does `work` for each item on a thread of its own. Those of rayon will not do: one that waits
/// there may take up a task that needs this very program.
pub(crate) fn in_parallel<T: Sync, R: Send>(items: &[T], work: impl Fn(&T) -> R + Sync) -> Vec<R> {
    let work = &work;
    thread::scope(|scope| {
        let spawn = |item| {
            thread::Builder::new().stack_size(8 << 20).spawn_scoped(scope, move || work(item)).ok()
        };
        let threads = Vec::from_iter(
            items.iter().enumerate().map(|(i, item)| (i > 0).then(|| spawn(item)).flatten()),
        );
        let finish = |(item, thread): (_, Option<thread::ScopedJoinHandle<'_, R>>)| match thread {
            Some(thread) => thread.join().unwrap_or_else(|panic| panic::resume_unwind(panic)),
            None => work(item),
        };
        items.iter().zip(threads).map(finish).collect()
    })
}

/// A [`Program`](crate::Program) of any kernels.
pub trait AnyProgram: Sync {
    /// Whether it is loaded on this GPU.
    fn is_loaded(&self, gpu: &Gpu) -> bool;

    /// As [`Program::load`](crate::Program::load).
    fn prepare(&self, stream: &Stream) -> Result<()>;
}

/// Loads the programs that an operator is about to need, and compiles them side by side. One that is
/// listed twice still takes one thread.
pub fn load_together(stream: &Stream, programs: &[&dyn AnyProgram]) -> Result<()> {
    let Some(queue) = stream.queue() else { return Ok(()) };
    let mut missing = Vec::<&dyn AnyProgram>::new();
    for &program in programs {
        if !program.is_loaded(queue.gpu) && !missing.iter().any(|&it| ptr::addr_eq(it, program)) {
            missing.push(program);
        }
    }
    if missing.is_empty() {
        return Ok(());
    }
    in_parallel(&missing, |program| program.prepare(stream)).into_iter().collect()
}
