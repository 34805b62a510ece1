//! PLY, as text or binary.

use anyhow::{Context, Result, ensure};
use ply_rs_bw::parser::{Parser, Reader};
use ply_rs_bw::ply::{Property, PropertyAccess, PropertyAccessResult};

use super::{Geometry, polygons, text};

/// What we take from an element of any kind.
struct Element {
    position: [Option<f64>; 3],
    corners: Vec<u32>,
}

/// A negative index becomes one that is past any vertices.
fn indices<T: TryInto<u32>>(list: Vec<T>) -> Vec<u32> {
    list.into_iter().map(|index| index.try_into().unwrap_or(u32::MAX)).collect()
}

impl PropertyAccess for Element {
    fn new() -> Self {
        Self { position: [None; 3], corners: Vec::new() }
    }

    fn set_property(&mut self, name: &str, property: Property) -> PropertyAccessResult {
        if matches!(name, "vertex_indices" | "vertex_index") {
            self.corners = match property {
                Property::ListChar(list) => indices(list),
                Property::ListUChar(list) => indices(list),
                Property::ListShort(list) => indices(list),
                Property::ListUShort(list) => indices(list),
                Property::ListInt(list) => indices(list),
                Property::ListUInt(list) => list,
                _ => return PropertyAccessResult::UnsupportedType,
            };
            return PropertyAccessResult::Set;
        }
        let Some(axis) = ["x", "y", "z"].iter().position(|&axis| axis == name) else {
            return PropertyAccessResult::Ignored;
        };
        self.position[axis] = match property {
            Property::Char(value) => Some(value.into()),
            Property::UChar(value) => Some(value.into()),
            Property::Short(value) => Some(value.into()),
            Property::UShort(value) => Some(value.into()),
            Property::Int(value) => Some(value.into()),
            Property::UInt(value) => Some(value.into()),
            Property::Float(value) => Some(value.into()),
            Property::Double(value) => Some(value),
            _ => return PropertyAccessResult::UnsupportedType,
        };
        PropertyAccessResult::Set
    }
}

pub(super) fn geometry(bytes: &[u8]) -> Result<Geometry> {
    // Any other start can only be text in another encoding, or with other line ends.
    let decoded = (!bytes.starts_with(b"ply\n") && !bytes.starts_with(b"ply\r\n"))
        .then(|| text::decode(bytes));
    let bytes = decoded.as_ref().map_or(bytes, String::as_bytes);
    let is_text = |text: &String| text.starts_with("ply") && text.contains("format ascii");
    ensure!(decoded.as_ref().is_none_or(is_text), "it does not start as PLY does");
    let (parser, mut reader) = (Parser::<Element>::new(), Reader::new(bytes));
    let header = parser.read_header(&mut reader)?;
    for (name, element) in &header.elements {
        ensure!(element.count <= bytes.len(), "it is too short for {} of `{name}`", element.count);
    }
    let elements = parser.read_payload(&mut reader, &header)?;
    ensure!(
        !elements.contains_key("tristrips"),
        "its faces are triangle strips, which cannot be read"
    );
    let vertices = elements.get("vertex").context("it has no `vertex` element")?;
    let positions = vertices.iter().map(|&Element { position: [x, y, z], .. }| Some([x?, y?, z?]));
    let positions = positions.collect::<Option<_>>().context("its vertices lack x, y or z")?;
    polygons::geometry(
        positions,
        elements.get("face").into_iter().flatten().map(|face| &face.corners[..]),
    )
}
