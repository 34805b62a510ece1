//! What a command prints: named values, as text or as one JSON object.

use std::io::{self, ErrorKind, Write};

use anyhow::{Context, Result};
use serde_json::{Map, Value};

#[derive(Default)]
#[must_use]
pub(crate) struct Report(Map<String, Value>);

impl Report {
    pub(crate) fn with(mut self, name: &str, value: impl Into<Value>) -> Self {
        self.0.insert(name.to_owned(), value.into());
        self
    }

    pub(crate) fn and(mut self, more: Self) -> Self {
        self.0.extend(more.0);
        self
    }

    pub(crate) fn print(self, json: bool) -> Result<()> {
        let text = if json { format!("{}\n", Value::from(self)) } else { self.text() };
        match io::stdout().write_all(text.as_bytes()) {
            Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
            written => written.context("standard output"),
        }
    }

    /// A line for each value, and a table for each list of reports.
    fn text(&self) -> String {
        let width = self.0.keys().map(String::len).max().unwrap_or(0);
        let entry = |(name, value): (&String, &Value)| match value.as_array() {
            Some(rows) if rows.first().is_some_and(Value::is_object) => {
                format!("\n{}\n", table(rows))
            }
            _ => format!("{name:width$}  {}\n", cell(value)),
        };
        let text: String = self.0.iter().map(entry).collect();
        format!("{}\n", text.trim_end().replace("\n\n\n", "\n\n"))
    }
}

impl From<Report> for Value {
    fn from(report: Report) -> Self {
        Self::Object(report.0)
    }
}

fn cell(value: &Value) -> String {
    match value {
        Value::String(text) => text.replace(char::is_control, " "),
        Value::Null => "-".to_owned(),
        Value::Array(items) => format!("[{}]", Vec::from_iter(items.iter().map(cell)).join(", ")),
        other => other.to_string(),
    }
}

fn table(rows: &[Value]) -> String {
    let rows = Vec::from_iter(rows.iter().filter_map(Value::as_object));
    let mut lines = vec![String::new(); 1 + rows.len()];
    for name in rows[0].keys() {
        let cells = rows.iter().map(|row| row.get(name).map_or(String::new(), cell));
        let column = Vec::from_iter([name.clone()].into_iter().chain(cells));
        let width = column.iter().map(String::len).max().unwrap_or(0) + 2;
        lines.iter_mut().zip(column).for_each(|(line, cell)| *line += &format!("{cell:width$}"));
    }
    lines.iter().map(|line| format!("{}\n", line.trim_end())).collect()
}
