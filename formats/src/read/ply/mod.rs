//! PLY. Only what is used must make sense: all else is skipped by its size.

mod body;
mod header;

use cuscratch_base::Result;

use self::body::{Binary, Body, Text};
use self::header::{Element, Header};
use crate::Geometry;
use crate::parse::{Column, Polygons, Reading, Rows, choose_axes, ensure, fault, text};

pub(super) fn read(bytes: &[u8], job: &mut Reading<'_>) -> Result<Geometry> {
    // Any other start can only be that of text, as an editor saved it.
    let is_ply = |bytes: &[u8]| bytes.get(..3).is_some_and(|it| it.eq_ignore_ascii_case(b"ply"));
    let edited = (!is_ply(bytes)).then(|| text::decode(bytes));
    let bytes = edited.as_ref().map_or(bytes, |text| text.trim_start().as_bytes());
    ensure!(is_ply(bytes), "it does not start as PLY does");

    let header = Header::read(bytes)?;
    match header.endian {
        Some(_) if edited.is_some() => Err(fault!("it is binary PLY, but was saved as text")),
        Some(endian) => gather(&header, Binary::new(header.body, endian), job),
        None => {
            let text = text::decode(header.body);
            gather(&header, Text::new(text::lines(&text, header.lines + 1)), job)
        }
    }
}

fn gather(header: &Header<'_>, mut body: impl Body, job: &mut Reading<'_>) -> Result<Geometry> {
    let elements = &header.elements;
    let vertex = elements.iter().position(|element| element.name == "vertex");
    let vertex = vertex.ok_or_else(|| fault!("it has no `vertex` element"))?;
    let (mut rows, mut polygons) = (vertices(&elements[vertex], job)?, Polygons::default());

    let is_faces = |element: &Element| matches!(&*element.name, "face" | "tristrips");
    let last_used = elements.iter().rposition(is_faces).unwrap_or(0).max(vertex);
    for (at, element) in elements[..=last_used].iter().enumerate() {
        let Element { name, count, properties } = element;
        ensure!(
            count.saturating_mul(properties.len()) <= header.body.len(),
            "it is cut short: it claims {count} of {}",
            text::quoted(name)
        );
        if at == vertex {
            rows.reserve(*count, job)?;
        }
        let corners = (is_faces(element) && *count > 0).then(|| corners(element)).transpose()?;
        for _ in 0..if properties.is_empty() { 0 } else { *count } {
            body.advance(element)?;
            match corners {
                Some(list) if name == "face" => polygons.add_face(body.list(list), job)?,
                Some(list) => polygons.add_strip(body.list(list), job)?,
                None if at == vertex => body.add_to(&mut rows, job)?,
                None => {}
            }
        }
    }
    let is_all_read = elements[last_used + 1..].iter().all(|element| element.count == 0);
    if is_all_read {
        body.finish(&elements[last_used], job)?;
    }
    polygons.cut(rows.finish(), job)
}

fn vertices(element: &Element, job: &mut Reading<'_>) -> Result<Rows> {
    ensure!(
        element.properties.iter().all(|property| property.name != "packed_position"),
        "it holds packed Gaussian splats, which are not read; export it as a PLY that is not compressed"
    );
    let columns = Vec::from_iter(element.properties.iter().map(|property| {
        let name = if property.length.is_none() { &*property.name } else { "" };
        Column::new(name, property.scalar)
    }));
    Ok(Rows::new(&columns, choose_axes(&columns, None, job)?, job))
}

/// Which property of a face lists its vertices.
fn corners(element: &Element) -> Result<usize> {
    let lists = || element.properties.iter().enumerate().filter(|(_, it)| it.length.is_some());
    let named = lists().find(|(_, list)| list.name.to_lowercase().starts_with("vertex_ind"));
    let found = named.or_else(|| lists().next()).map(|(at, _)| at);
    found.ok_or_else(|| fault!("its faces have no list of vertices"))
}
