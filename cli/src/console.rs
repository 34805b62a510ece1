//! Warnings and failures: one line each on standard error, which may be closed.

use std::fmt::Display;
use std::io::{self, Write};
use std::path::Path;

use crate::progress;

/// The libraries' messages name their options. Here those are flags.
const FLAGS: [(&str, &str); 8] = [
    ("the option `columns`", "--columns"),
    ("invalid `columns`", "--columns"),
    ("the option `skip_invalid`", "--skip-invalid"),
    ("the option `row_width`", "--row-width"),
    ("invalid `row_width`", "--row-width"),
    ("the option `keep_withheld`", "--keep-withheld"),
    ("the limit `with_max_bytes`", "--max-bytes"),
    ("invalid `name`", "--grid"),
];

pub(crate) fn say(message: &str) {
    let line = Vec::from_iter(message.split(char::is_control).map(str::trim)).join(" ");
    let line = FLAGS.iter().fold(line, |line, (option, flag)| line.replace(option, flag));
    // There is nowhere left to report a failure to.
    let _ = progress::hidden_during(|| writeln!(io::stderr(), "cuscratch: {line}"));
}

pub(crate) fn warn(file: &Path, warning: impl Display) {
    say(&format!("warning: {}: {warning}", file.display()));
}
