//! The `cuscratch` command line: a thin shell for trying the library on one's own files.

mod commands;
mod console;
mod input;
mod output;
mod progress;
mod report;
mod runner;
mod solid;

use std::panic::{self, AssertUnwindSafe};
use std::process::ExitCode;
use std::sync::OnceLock;

use anyhow::{Result, anyhow};
use clap::Parser;
use clap::error::ErrorKind;
use commands::Command;
use runner::CommonFlags;

/// GPU geometry in which the caller picks the memory pool.
#[derive(Parser)]
#[command(name = "cuscratch", version)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    flags: CommonFlags,
}

fn main() -> ExitCode {
    let Arguments { command, flags } = match Arguments::try_parse() {
        Ok(arguments) => arguments,
        Err(help)
            if !help.use_stderr()
                || help.kind() == ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand =>
        {
            help.exit()
        }
        Err(error) => {
            let message = error.to_string();
            let cause = message.split("\n\n").next().unwrap_or_default();
            return fail(cause.trim_start_matches("error: "), 2);
        }
    };
    let outcome = without_panics(|| progress::shown_during(|| command.run(&flags)));
    match outcome.and_then(|report| report.print(flags.json)) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => fail(&format!("{error:#}"), 1),
    }
}

/// A decoder's panic on a damaged file becomes that file's error, and must print nothing itself.
fn without_panics<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    static CAUSE: OnceLock<String> = OnceLock::new();
    panic::set_hook(Box::new(|cause| _ = CAUSE.set(cause.to_string())));
    panic::catch_unwind(AssertUnwindSafe(work))
        .unwrap_or_else(|_| Err(anyhow!("internal error: {}", CAUSE.get_or_init(String::new))))
}

fn fail(message: &str, code: u8) -> ExitCode {
    console::say(message);
    ExitCode::from(code)
}
