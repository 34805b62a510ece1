//! Lines, words and numbers.

use std::borrow::Cow;
use std::fmt::Display;

use cuscratch_base::{Error, Result};

/// DOS programs end a text with it.
pub(crate) const END_OF_FILE: char = '\x1a';
const MOST_QUOTED: usize = 60;

/// UTF-8, or what a byte order mark says. Other bytes can only be in comments and names.
pub(crate) fn decode(bytes: &[u8]) -> Cow<'_, str> {
    encoding_rs::UTF_8.decode(bytes).0
}

/// A line that is not blank, without the space around it.
#[derive(Clone, Copy)]
pub(crate) struct Line<'a> {
    pub(crate) number: usize,
    pub(crate) text: &'a str,
}

/// Lines end in LF, CRLF or CR, and count from `first`.
pub(crate) fn lines(text: &str, first: usize) -> impl Iterator<Item = Line<'_>> {
    let all = text.trim_end_matches(END_OF_FILE).lines().flat_map(|line| line.split('\r'));
    let numbered = all.zip(first..).map(|(text, number)| Line { number, text: text.trim() });
    numbered.filter(|line| !line.text.is_empty())
}

/// As [`lines`], without what follows a `#`.
pub(crate) fn lines_without_comments(text: &str) -> impl Iterator<Item = Line<'_>> {
    lines(text, 1).filter_map(|line| {
        let text = line.text.split('#').next()?.trim_end();
        (!text.is_empty()).then_some(Line { text, ..line })
    })
}

/// The lines of a header that binary data may follow, each with the bytes after it.
pub(crate) fn header_lines(mut rest: &[u8]) -> impl Iterator<Item = (Cow<'_, str>, &[u8])> {
    // After a line that ends in CR alone, an LF would be data.
    let first_end = rest.iter().position(|byte| b"\r\n".contains(byte)).unwrap_or(0);
    let ends_in_cr = matches!(rest[first_end..], [b'\r', next, ..] if !b"\r\n".contains(&next));
    let end = if ends_in_cr { b'\r' } else { b'\n' };
    std::iter::from_fn(move || {
        let line = rest.split_inclusive(|&byte| byte == end).next()?;
        rest = &rest[line.len()..];
        Some((decode(line), rest))
    })
}

/// A piece of a file, for a message.
pub(crate) fn quoted(text: &str) -> String {
    let shown = text.chars().take(MOST_QUOTED).map(|c| if c.is_control() { ' ' } else { c });
    let more = if text.chars().nth(MOST_QUOTED).is_some() { "..." } else { "" };
    format!("`{}{more}`", String::from_iter(shown))
}

pub(crate) fn not_a_number(word: &str) -> String {
    match word {
        "" => "a number is missing".to_owned(),
        _ if word.contains(',') => format!("{} has a comma; write numbers as 1234.5", quoted(word)),
        _ => format!("{} is not a number", quoted(word)),
    }
}

impl<'a> Line<'a> {
    pub(crate) fn words(self) -> impl Iterator<Item = &'a str> {
        self.text.split_whitespace()
    }

    pub(crate) fn fault(self, reason: impl Display) -> Error {
        Error::format(None, format!("line {}: {reason}", self.number))
    }

    pub(crate) fn number(self, word: Option<&str>) -> Result<f64> {
        let word = word.unwrap_or_default();
        word.parse().map_err(|_| self.fault(not_a_number(word)))
    }

    /// The next three of its words.
    pub(crate) fn point(self, words: &mut impl Iterator<Item = &'a str>) -> Result<[f64; 3]> {
        Ok([self.number(words.next())?, self.number(words.next())?, self.number(words.next())?])
    }

    /// A count or an index.
    pub(crate) fn whole(self, word: Option<&str>) -> Result<usize> {
        match self.number(word)? {
            number if number >= 0.0 && number.fract() == 0.0 => Ok(number as usize),
            number => Err(self.fault(format!("{number} is not a whole number from 0 up"))),
        }
    }
}
