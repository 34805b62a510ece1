//! Which columns of a table make an attribute.

use std::collections::HashMap;

use super::scalar::Scalar;
use crate::Attribute;

pub(crate) const MOST_COLUMNS: usize = 1 << 16;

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

/// The columns of these `names` that belong to an attribute that has one name here.
pub(super) fn known(names: &[&str]) -> Vec<usize> {
    let find = |part: &&str| names.iter().position(|name| name.eq_ignore_ascii_case(part));
    let found =
        KNOWN.iter().filter_map(|(_, parts)| parts.iter().map(find).collect::<Option<Vec<_>>>());
    found.flatten().collect()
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
