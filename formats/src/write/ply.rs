//! Binary PLY.

use std::collections::HashSet;
use std::io::{self, Write};

use cuscratch_base::{Error, Result};

use crate::geometry::Stored;
use crate::parse::MOST_COLUMNS;
use crate::{Attribute, Geometry, Scalar};

/// One column of the vertices.
pub(super) struct Property<'a> {
    name: String,
    scalar: Scalar,
    /// What a colour is multiplied by.
    white: Option<f64>,
    /// Its value in each row is the first of `width`.
    values: &'a [f64],
    width: usize,
}

/// What PLY calls a type, if it has it, and its least and most value.
fn in_ply(scalar: Scalar) -> Option<(&'static str, [f64; 2])> {
    Some(match scalar {
        Scalar::I8 => ("char", [i8::MIN, i8::MAX].map(f64::from)),
        Scalar::U8 => ("uchar", [u8::MIN, u8::MAX].map(f64::from)),
        Scalar::I16 => ("short", [i16::MIN, i16::MAX].map(f64::from)),
        Scalar::U16 => ("ushort", [u16::MIN, u16::MAX].map(f64::from)),
        Scalar::I32 => ("int", [i32::MIN, i32::MAX].map(f64::from)),
        Scalar::U32 => ("uint", [u32::MIN, u32::MAX].map(f64::from)),
        Scalar::F16 | Scalar::F32 => ("float", [f32::MIN, f32::MAX].map(f64::from)),
        Scalar::F64 => ("double", [f64::MIN, f64::MAX]),
        Scalar::I64 | Scalar::U64 => return None,
    })
}

/// A float may round them.
fn holds(scalar: Scalar, values: &[f64]) -> bool {
    in_ply(scalar).is_some_and(|(_, [least, most])| {
        values.iter().all(|value| match scalar.is_integer() {
            true => (least..=most).contains(value) && value.fract() == 0.0,
            false => (least..=most).contains(value) || !value.is_finite(),
        })
    })
}

fn exact_float(values: &[f64]) -> Scalar {
    let fits = |&value: &f64| f64::from(value as f32) == value || value.is_nan();
    if values.iter().all(fits) { Scalar::F32 } else { Scalar::F64 }
}

/// The attribute's own type if that holds its values, and else the smallest common one that is exact.
fn type_of(
    attribute @ Attribute { name, width, values, stored }: &Attribute,
) -> (Scalar, Option<f64>) {
    if (&**name, width) == (Attribute::COLOR, &3) {
        let own = stored.0.filter(|it| holds(it.scalar, &[it.white]));
        let Stored { scalar, white } = own.unwrap_or(Stored { scalar: Scalar::U8, white: 255.0 });
        return (scalar, Some(white));
    }
    let whole: &[_] = match attribute.scalar() {
        _ if name == Attribute::NORMAL => &[],
        Some(Scalar::I64 | Scalar::U64) => &[Scalar::I32, Scalar::U32],
        _ => &[Scalar::U8, Scalar::I32],
    };
    let mut choices = attribute.scalar().into_iter().chain(whole.iter().copied());
    (choices.find(|&scalar| holds(scalar, values)).unwrap_or_else(|| exact_float(values)), None)
}

impl Property<'_> {
    fn write(&self, out: &mut dyn Write, row: usize) -> io::Result<()> {
        let value = self.values[row * self.width] * self.white.unwrap_or(1.0);
        match self.scalar {
            Scalar::F64 => out.write_all(&value.to_le_bytes()),
            Scalar::F16 | Scalar::F32 => out.write_all(&(value as f32).to_le_bytes()),
            whole => out.write_all(&(value.round() as i64).to_le_bytes()[..whole.size()]),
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
    let is_single = geometry.source.has_singles.0 && geometry.fits_singles();
    let scalar = if is_single { Scalar::F32 } else { exact_float(positions) };
    let mut groups = vec![(triple(["x", "y", "z"]), (scalar, None), positions)];
    for attribute @ Attribute { name, width, values, .. } in &geometry.attributes {
        let names = match (&**name, width) {
            (Attribute::COLOR, 3) => triple(["red", "green", "blue"]),
            (Attribute::NORMAL, 3) => triple(["nx", "ny", "nz"]),
            ("", _) => return refuse("one has no name".to_owned()),
            (_, 1) => vec![word(name)],
            _ => (0..*width).map(|at| format!("{}_{at}", word(name))).collect(),
        };
        groups.push((names, type_of(attribute), values));
    }

    let (mut properties, mut taken) = (Vec::new(), HashSet::new());
    for (names, (scalar, white), values) in groups {
        let width = names.len();
        for (at, name) in names.into_iter().enumerate() {
            if !taken.insert(name.clone()) {
                return refuse(format!("two columns would be called `{name}`"));
            }
            properties.push(Property {
                name,
                scalar,
                white,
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
    for Property { name, scalar, .. } in properties {
        writeln!(out, "property {} {name}", in_ply(*scalar).expect("it was chosen so").0)?;
    }
    if !triangles.is_empty() {
        let index = if i32::try_from(positions.len()).is_ok() { "int" } else { "uint" };
        writeln!(out, "element face {}", triangles.len())?;
        writeln!(out, "property list uchar {index} vertex_indices")?;
    }
    writeln!(out, "end_header")?;

    for row in 0..positions.len() {
        properties.iter().try_for_each(|property| property.write(out, row))?;
    }
    triangles.iter().try_for_each(|corners| {
        out.write_all(&[3])?;
        out.write_all(corners.map(u32::to_le_bytes).as_flattened())
    })
}
