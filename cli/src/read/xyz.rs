//! Points as lines of text: XYZ, CSV and their kin.
//!
//! Lines before the first point are titles, or a header. The position is the columns that the
//! header calls x, y and z, and otherwise the first three. All points must have the same number of
//! fields.

use anyhow::{Context, Result, bail, ensure};

use super::{Geometry, text};

/// The fields of a line. A comma is a separator only if the line shows no sign of decimal commas.
fn fields(line: &str) -> Vec<&str> {
    let words =
        line.split_whitespace().filter(|word| !word.ends_with(',') && !word.starts_with(','));
    let has_commas = line.contains(',') && (words.count() < 3 || line.contains('"'));
    let separator = [';', '\t', '|'].into_iter().find(|&c| line.trim().matches(c).count() >= 2);
    let fields: Vec<&str> = match separator.or(has_commas.then_some(',')) {
        Some(separator) => {
            let mut quoted = false;
            let ends_field = move |c| {
                quoted ^= c == '"';
                c == separator && !quoted
            };
            line.split(ends_field).collect()
        }
        None => line.split_whitespace().collect(),
    };
    fields.into_iter().map(|field| field.trim().trim_matches('"').trim()).collect()
}

/// A spreadsheet's error cell also starts with `#`, and must not make its row vanish.
fn is_comment(line: &str) -> bool {
    const ERRORS: [&str; 7] = ["#DIV/0!", "#N/A", "#NAME?", "#NULL!", "#NUM!", "#REF!", "#VALUE!"];
    let line = line.trim_start();
    (line.starts_with('#') || line.starts_with("//"))
        && !ERRORS.iter().any(|error| line.starts_with(error))
}

fn named_columns(header: &str) -> Option<[usize; 3]> {
    let header = header.trim_start_matches(['#', '/', ' ']);
    let names = if header.contains(',') { header.split(',').collect() } else { fields(header) };
    let is = |name: &str, axis: &str| {
        name.trim()
            .trim_matches('"')
            .split([' ', '(', '['])
            .next()
            .is_some_and(|word| word.eq_ignore_ascii_case(axis))
    };
    let [x, y, z] = ["x", "y", "z"].map(|axis| names.iter().position(|name| is(name, axis)));
    Some([x?, y?, z?])
}

fn point(fields: &[&str], columns: [usize; 3]) -> Result<[f64; 3]> {
    let [x, y, z] = columns.map(|column| {
        let field =
            fields.get(column).with_context(|| format!("it has no column {}", column + 1))?;
        match field.parse::<f64>() {
            Ok(value) => Ok(value),
            Err(_) if field.contains(',') => {
                bail!("`{field}` has a comma; write numbers as 1234.5")
            }
            Err(_) => bail!("`{field}` is not a number"),
        }
    });
    Ok([x?, y?, z?])
}

pub(super) fn geometry(bytes: &[u8]) -> Result<Geometry> {
    let (mut points, mut columns, mut has_header) = (Vec::new(), [0, 1, 2], false);
    let mut width = None;
    for (number, line) in (1..).zip(text::decode(bytes).lines()) {
        if let Some(named) = named_columns(line).filter(|_| points.is_empty()) {
            (columns, has_header) = (named, true);
            continue;
        }
        let fields = fields(line);
        if fields.iter().all(|field| field.is_empty()) || is_comment(line) {
            continue;
        }
        let looks_numeric = |field: &&&str| field.replace(',', ".").parse::<f64>().is_ok();
        let is_title =
            points.is_empty() && !has_header && fields.iter().filter(looks_numeric).count() < 2;
        match point(&fields, columns) {
            Err(_) if is_title => {}
            point => {
                // A stray separator, such as a comma between thousands, would shift the columns.
                let (found, expected) = (fields.len(), *width.get_or_insert(fields.len()));
                ensure!(
                    found == expected,
                    "line {number} has {found} fields, and those before it {expected}"
                );
                points.push(point.with_context(|| format!("line {number}"))?);
            }
        }
    }
    ensure!(has_header || !points.is_empty(), "no line of it holds three numbers");
    Ok(Geometry::Doubles(points))
}
