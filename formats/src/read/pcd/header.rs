//! The header of a PCD file.

use std::collections::HashMap;

use cuscratch_base::Result;

use crate::parse::{MOST_COLUMNS, Scalar, ensure, fault, text};

const KEYS: [&str; 8] = ["FIELDS", "COLUMNS", "SIZE", "TYPE", "COUNT", "WIDTH", "HEIGHT", "POINTS"];

pub(super) struct Header<'a> {
    pub(super) fields: Vec<Declared>,
    pub(super) points: usize,
    /// The word after `DATA`.
    pub(super) storage: String,
    pub(super) lines: usize,
    pub(super) body: &'a [u8],
}

pub(super) struct Declared {
    pub(super) name: String,
    pub(super) scalar: Scalar,
    pub(super) count: usize,
}

impl Declared {
    pub(super) fn bytes(&self) -> usize {
        self.count * self.scalar.size()
    }
}

/// The words after each key.
#[derive(Default)]
struct Entries(HashMap<String, Vec<String>>);

impl<'a> Header<'a> {
    pub(super) fn read(bytes: &'a [u8]) -> Result<Self> {
        let mut entries = Entries::default();
        for ((line, body), lines) in text::header_lines(bytes).zip(1..) {
            let mut words = line.split_whitespace();
            let key = words.next().unwrap_or_default().to_uppercase();
            if key == "DATA" {
                let storage = words.next().unwrap_or_default().to_lowercase();
                let (fields, points) = (entries.fields()?, entries.points()?);
                return Ok(Self { fields, points, storage, lines, body });
            }
            if KEYS.contains(&&*key) {
                let words = words.take_while(|word| !word.starts_with('#')).take(MOST_COLUMNS + 1);
                entries.0.insert(key, words.map(str::to_owned).collect());
            }
        }
        Err(fault!("it is cut short, or is not PCD: it has no `DATA` line"))
    }
}

impl Entries {
    fn word(&self, key: &str, at: usize) -> Result<Option<&str>> {
        let word = |words: &'_ Vec<String>| words.get(at).is_some();
        ensure!(self.0.get(key).is_none_or(word), "its `{key}` line has too few values");
        Ok(self.0.get(key).map(|words| &*words[at]))
    }

    fn number(&self, key: &str, at: usize) -> Result<Option<usize>> {
        let parse = |word: &str| {
            word.parse().map_err(|_| fault!("its `{key}`, {}, is not a count", text::quoted(word)))
        };
        self.word(key, at)?.map(parse).transpose()
    }

    /// Old files give names alone, of single f32.
    fn fields(&self) -> Result<Vec<Declared>> {
        let names = self.0.get("FIELDS").or(self.0.get("COLUMNS"));
        let field = |(at, name): (usize, &String)| {
            let kind = self.word("TYPE", at)?.unwrap_or("F").to_lowercase();
            let scalar = Scalar::new(&kind, self.number("SIZE", at)?.unwrap_or(4) as u64);
            let unknown = || fault!("the type of {} is unknown", text::quoted(name));
            let count = self.number("COUNT", at)?.unwrap_or(1);
            Ok(Declared { name: name.clone(), scalar: scalar.ok_or_else(unknown)?, count })
        };
        let names = names.ok_or_else(|| fault!("it has no `FIELDS` line"))?;
        let fields = names.iter().enumerate().map(field).collect::<Result<Vec<_>>>()?;
        let columns = fields.iter().map(|field| field.count).fold(0, usize::saturating_add);
        ensure!(columns <= MOST_COLUMNS, "its points have over {MOST_COLUMNS} values");
        Ok(fields)
    }

    fn points(&self) -> Result<usize> {
        let height = self.number("HEIGHT", 0)?.unwrap_or(1);
        let area = self.number("WIDTH", 0)?.map(|width| width.saturating_mul(height));
        self.number("POINTS", 0)?.or(area).ok_or_else(|| fault!("it has no `POINTS` line"))
    }
}
