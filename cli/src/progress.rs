//! A line on the terminal that says what a long command is doing.

use std::borrow::Cow;
use std::sync::{LazyLock, mpsc};
use std::thread;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};

/// A command that is done by then shows nothing.
const QUIET: Duration = Duration::from_millis(400);
const TICK: Duration = Duration::from_millis(100);

static LINE: LazyLock<ProgressBar> =
    LazyLock::new(|| ProgressBar::hidden().with_style(style_with("{msg}")).with_message("reading"));

fn style_with(rest: &str) -> ProgressStyle {
    ProgressStyle::with_template(&format!("{{spinner}} {{elapsed}} {rest}")).expect("it is valid")
}

/// While it lives, the line is a bar.
pub(crate) struct Bar(());

impl Bar {
    pub(crate) fn over(len: usize, items: &str) -> Self {
        LINE.set_length(len as u64);
        LINE.set_position(0);
        LINE.set_style(style_with(&format!(
            "{{wide_bar}} {{pos}} of {{len}} {items}, {{eta}} left"
        )));
        Self(())
    }

    pub(crate) fn advance(&self) {
        LINE.inc(1);
    }
}

impl Drop for Bar {
    fn drop(&mut self) {
        LINE.set_style(style_with("{msg}"));
    }
}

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
