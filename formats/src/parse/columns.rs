//! Which columns of a table are the position, and which make an attribute.

use std::collections::HashMap;

use cuscratch_base::{Error, Result};

use super::job::Reading;
use super::scalar::Scalar;
use super::text::quoted;
use crate::Attribute;

pub(crate) const MOST_COLUMNS: usize = 1 << 16;
const MOST_LISTED: usize = 12;

/// What formats and programs call the columns of the attributes that have one name here.
const KNOWN: [(&str, &[&str]); 15] = [
    (Attribute::INTENSITY, &["intensity"]),
    (Attribute::INTENSITY, &["scalar_intensity"]),
    (Attribute::INTENSITY, &["reflectance"]),
    (Attribute::CLASS, &["class"]),
    (Attribute::CLASS, &["classification"]),
    (Attribute::CLASS, &["scalar_classification"]),
    (Attribute::CLASS, &["label"]),
    (Attribute::CLASS, &["scalar_label"]),
    (Attribute::COLOR, &["red", "green", "blue"]),
    (Attribute::COLOR, &["diffuse_red", "diffuse_green", "diffuse_blue"]),
    (Attribute::COLOR, &["r", "g", "b"]),
    (Attribute::COLOR, &["rf", "gf", "bf"]),
    (Attribute::NORMAL, &["nx", "ny", "nz"]),
    (Attribute::NORMAL, &["normal_x", "normal_y", "normal_z"]),
    (Attribute::NORMAL, &["normalx", "normaly", "normalz"]),
];

#[derive(Clone)]
pub(crate) struct Column {
    /// Empty for one that is of no use, such as padding.
    pub(crate) name: String,
    /// `None` for text, which may hold any number.
    pub(crate) scalar: Option<Scalar>,
}

impl Column {
    pub(crate) fn new(name: impl ToString, scalar: impl Into<Option<Scalar>>) -> Self {
        Self { name: name.to_string(), scalar: scalar.into() }
    }
}

/// A name may be in any case, and have a unit after it, as in `X (m)`.
fn find(names: &[&str], wanted: &str) -> Option<usize> {
    let is_wanted = |name: &str| name.eq_ignore_ascii_case(wanted);
    let is_with_unit = |name: &&str| name.split([' ', '(', '[']).next().is_some_and(is_wanted);
    (names.iter().position(|&name| name == wanted))
        .or_else(|| names.iter().position(|name| is_wanted(name)))
        .or_else(|| names.iter().position(is_with_unit))
}

/// The columns that have the names of the option `columns`, or else x, y and z.
pub(crate) fn find_axes(names: &[&str], job: &Reading<'_>) -> Option<[usize; 3]> {
    let find_all = |[x, y, z]: [&str; 3]| Some([find(names, x)?, find(names, y)?, find(names, z)?]);
    let asked = job.options.columns.as_ref().map(|asked| asked.each_ref().map(|name| name.trim()));
    asked.and_then(find_all).or_else(|| find_all(["x", "y", "z"]))
}

fn listed(names: &[&str]) -> String {
    let shown = Vec::from_iter(names.iter().take(MOST_LISTED).map(|name| quoted(name)));
    shown.join(", ") + if names.len() > MOST_LISTED { " and more" } else { "" }
}

/// The columns of x, y and z. Without such names they are the `guess`, if the format allows one.
pub(crate) fn choose_axes(
    columns: &[Column],
    guess: Option<[usize; 3]>,
    job: &mut Reading<'_>,
) -> Result<[usize; 3]> {
    let names = Vec::from_iter(columns.iter().map(|column| &*column.name));
    if let Some(asked) = &job.options.columns {
        let [x, y, z] = asked.each_ref().map(|asked| {
            let found = asked.trim().parse().ok().or_else(|| find(&names, asked.trim()));
            found.filter(|&column| column < names.len()).ok_or_else(|| {
                let (asked, names) = (quoted(asked), listed(&names));
                let reason = format!("there is no {asked} among {names}; numbers count from 0");
                Error::invalid("columns", reason)
            })
        });
        return match [x?, y?, z?] {
            [x, y, z] if x != y && y != z && x != z => Ok([x, y, z]),
            _ => Err(Error::invalid("columns", "one column is named twice")),
        };
    }
    if let Some(axes) = find_axes(&names, job) {
        return Ok(axes);
    }
    let axes = guess.ok_or_else(|| {
        let names = listed(&names);
        Error::format(None, format!("it has no x, y and z among {names}; set the option `columns`"))
    })?;
    if names != ["0", "1", "2"] {
        let taken = listed(&axes.map(|axis| names[axis]));
        job.warn(format!(
            "took the columns {taken} for x, y and z; to take others, set the option `columns`"
        ));
    }
    Ok(axes)
}

/// The name and the columns of each attribute, in the order of their first columns.
pub(super) fn group(columns: &[Column], axes: [usize; 3]) -> Vec<(String, Vec<usize>)> {
    let mut by_name = HashMap::<&str, Vec<usize>>::new();
    for (at, column) in columns.iter().enumerate() {
        if !axes.contains(&at) && !column.name.is_empty() {
            by_name.entry(&column.name).or_default().push(at);
        }
    }
    for (name, parts) in KNOWN {
        let single = |part: &&str| {
            let alike = by_name.iter().filter(|(name, _)| name.eq_ignore_ascii_case(part));
            alike.filter(|(_, all)| all.len() == 1).map(|(_, all)| all[0]).min()
        };
        let found = parts.iter().map(single).collect::<Option<Vec<_>>>();
        if let Some(found) = found.filter(|_| !by_name.contains_key(name)) {
            by_name.retain(|_, all| !found.contains(&all[0]));
            by_name.insert(name, found);
        }
    }
    let mut groups = Vec::from_iter(by_name.into_iter().map(|(name, all)| (name.to_owned(), all)));
    groups.sort_by_key(|(_, all)| all[0]);
    groups
}
