//! Binary PLY.

use std::collections::HashSet;
use std::io::{self, Write};

use cuscratch_base::{Error, Result};

use crate::parse::MOST_COLUMNS;
use crate::{Attribute, Geometry};

/// The types that every reader knows.
#[derive(Clone, Copy)]
enum Kind {
    /// From 0 to 1, in a byte.
    Channel,
    Byte,
    Int,
    Float,
    Double,
}

/// One column of the vertices.
pub(super) struct Property<'a> {
    name: String,
    kind: Kind,
    /// Its value in each row is the first of `width`.
    values: &'a [f64],
    width: usize,
}

impl Kind {
    fn exact_float(values: &[f64]) -> Self {
        let fits = |&value: &f64| f64::from(value as f32) == value || value.is_nan();
        if values.iter().all(fits) { Self::Float } else { Self::Double }
    }

    fn exact(values: &[f64]) -> Self {
        match values {
            _ if values.iter().all(|&value| f64::from(value as u8) == value) => Self::Byte,
            _ if values.iter().all(|&value| f64::from(value as i32) == value) => Self::Int,
            _ => Self::exact_float(values),
        }
    }

    fn name(self) -> &'static str {
        match self {
            Self::Channel | Self::Byte => "uchar",
            Self::Int => "int",
            Self::Float => "float",
            Self::Double => "double",
        }
    }

    fn write(self, out: &mut dyn Write, value: f64) -> io::Result<()> {
        match self {
            Self::Channel => out.write_all(&[(value * 255.0).round() as u8]),
            Self::Byte => out.write_all(&[value as u8]),
            Self::Int => out.write_all(&(value as i32).to_le_bytes()),
            Self::Float => out.write_all(&(value as f32).to_le_bytes()),
            Self::Double => out.write_all(&value.to_le_bytes()),
        }
    }
}

/// One word, which no reader can take for the header's end.
fn word(name: &str) -> String {
    let word = name.replace(|letter: char| letter.is_whitespace() || letter.is_control(), "_");
    word.replace("end_header", "end-header")
}

pub(super) fn properties(geometry: &Geometry) -> Result<Vec<Property<'_>>> {
    let refuse = |reason: String| Err(Error::invalid("attributes", reason));
    let widths = geometry.attributes.iter().map(|attribute| attribute.width);
    if widths.fold(0, usize::saturating_add) > MOST_COLUMNS / 2 {
        return refuse(format!("they have over {} values for each position", MOST_COLUMNS / 2));
    }

    let triple = |names: [&str; 3]| names.map(str::to_owned).to_vec();
    let positions = geometry.positions.as_flattened();
    let mut groups = vec![(triple(["x", "y", "z"]), Kind::exact_float(positions), positions)];
    for Attribute { name, width, values } in &geometry.attributes {
        let (names, kind) = match (&**name, width) {
            (Attribute::COLOR, 3) => (triple(["red", "green", "blue"]), Kind::Channel),
            (Attribute::NORMAL, 3) => (triple(["nx", "ny", "nz"]), Kind::exact_float(values)),
            ("", _) => return refuse("one has no name".to_owned()),
            (_, 1) => (vec![word(name)], Kind::exact(values)),
            _ => (
                (0..*width).map(|at| format!("{}_{at}", word(name))).collect(),
                Kind::exact(values),
            ),
        };
        groups.push((names, kind, values));
    }

    let (mut properties, mut taken) = (Vec::new(), HashSet::new());
    for (names, kind, values) in groups {
        let width = names.len();
        for (at, name) in names.into_iter().enumerate() {
            if !taken.insert(name.clone()) {
                return refuse(format!("two columns would be called `{name}`"));
            }
            properties.push(Property {
                name,
                kind,
                values: values.get(at..).unwrap_or(&[]),
                width,
            });
        }
    }
    Ok(properties)
}

pub(super) fn write(
    out: &mut dyn Write,
    Geometry { positions, triangles, .. }: &Geometry,
    properties: &[Property<'_>],
) -> io::Result<()> {
    writeln!(out, "ply\nformat binary_little_endian 1.0\nelement vertex {}", positions.len())?;
    for Property { name, kind, .. } in properties {
        writeln!(out, "property {} {name}", kind.name())?;
    }
    if !triangles.is_empty() {
        let index = if i32::try_from(positions.len()).is_ok() { "int" } else { "uint" };
        writeln!(out, "element face {}", triangles.len())?;
        writeln!(out, "property list uchar {index} vertex_indices")?;
    }
    writeln!(out, "end_header")?;

    for row in 0..positions.len() {
        properties.iter().try_for_each(|it| it.kind.write(out, it.values[row * it.width]))?;
    }
    triangles.iter().try_for_each(|corners| {
        out.write_all(&[3])?;
        out.write_all(corners.map(u32::to_le_bytes).as_flattened())
    })
}
