//! A line on the terminal that says what a long command is doing.

use std::borrow::Cow;
use std::sync::{LazyLock, mpsc};
use std::thread;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};

/// A command that is done by then shows nothing.
const QUIET: Duration = Duration::from_millis(400);
const TICK: Duration = Duration::from_millis(100);

static LINE: LazyLock<ProgressBar> = LazyLock::new(|| {
    let style = ProgressStyle::with_template("{spinner} {elapsed} {msg}").expect("it is valid");
    ProgressBar::hidden().with_style(style).with_message("reading")
});

pub(crate) fn say(doing: impl Into<Cow<'static, str>>) {
    LINE.set_message(doing);
}

pub(crate) fn hidden_during<T>(print: impl FnOnce() -> T) -> T {
    LINE.suspend(print)
}

/// The line goes to standard error, if that is a terminal, and is gone when `work` is done.
pub(crate) fn shown_during<T>(work: impl FnOnce() -> T) -> T {
    let (line, (running, ended)) = (&*LINE, mpsc::channel::<()>());
    thread::scope(|scope| {
        // Without a thread to spare, nothing is shown.
        let _ = thread::Builder::new().spawn_scoped(scope, move || {
            if ended.recv_timeout(QUIET) == Err(mpsc::RecvTimeoutError::Timeout) {
                line.set_draw_target(ProgressDrawTarget::stderr());
                while ended.recv_timeout(TICK) == Err(mpsc::RecvTimeoutError::Timeout) {
                    line.tick();
                }
                line.finish_and_clear();
            }
        });
        let _running = running;
        work()
    })
}
