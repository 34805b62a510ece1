//! The `cuscratch` command line: a thin shell for trying the library on one's own files.

mod commands;
mod progress;
mod read;
mod report;
mod runner;
mod write;

use std::process::ExitCode;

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
    let outcome = progress::shown_during(|| command.run(&flags));
    match outcome.and_then(|report| report.print(flags.json)) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => fail(&format!("{error:#}"), 1),
    }
}

fn fail(message: &str, code: u8) -> ExitCode {
    eprintln!(
        "cuscratch: {}",
        Vec::from_iter(message.split(char::is_control).map(str::trim)).join(" ")
    );
    ExitCode::from(code)
}
