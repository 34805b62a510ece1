//! Wavefront OBJ: vertices with their colours and normals, and faces.

use cuscratch_base::Result;

use crate::parse::text::{self, Line};
use crate::parse::{Column, Polygons, Reading, Rows, ensure};
use crate::{Attribute, Geometry};

pub(super) fn read(bytes: &[u8], job: &mut Reading<'_>) -> Result<Geometry> {
    let (text, mut model) = (text::decode(bytes), Model::new(job));
    let mut lines = text::lines_without_comments(&text);
    while let Some(line) = lines.next() {
        // Other statements are not joined, since their backslash may end a folder's name.
        if !matches!(line.words().next(), Some("v" | "vn" | "f")) {
            continue;
        }
        let mut joined = String::new();
        let mut last = line.text;
        while let Some(start) = last.strip_suffix('\\') {
            joined.extend([start, " "]);
            last = lines.next().map_or("", |next| next.text);
        }
        if !joined.is_empty() {
            joined += last;
            last = &joined;
        }
        model.add(Line { text: last, ..line }, job)?;
    }
    model.finish(job)
}

struct Model {
    vertices: Rows,
    normals: Vec<f64>,
    /// Whether every corner so far has the normal with its vertex's number.
    has_vertex_normals: bool,
    polygons: Polygons,
}

/// Counts from 1, or back from the last of the `known`.
fn index(word: &str, known: usize) -> Option<f64> {
    match word.parse::<i64>().ok()? {
        0 => None,
        back @ ..0 => Some(known as f64 + back as f64),
        index => Some(index as f64 - 1.0),
    }
}

impl Model {
    fn new(job: &Reading<'_>) -> Self {
        let columns = ["x", "y", "z", "red", "green", "blue"].map(|name| Column::new(name, None));
        Self {
            vertices: Rows::new(&columns, [0, 1, 2], job),
            normals: Vec::new(),
            has_vertex_normals: !job.options.skip_attributes,
            polygons: Polygons::default(),
        }
    }

    fn add(&mut self, line: Line<'_>, job: &mut Reading<'_>) -> Result<()> {
        let mut words = line.words();
        match words.next() {
            Some("v") => {
                let words = [(); 6].map(|()| words.next().unwrap_or_default());
                // A fourth number with no colour is a weight.
                let used = if words[5].is_empty() { 3 } else { 6 };
                self.vertices.push_words(line, &words[..used], job)
            }
            Some("vn") if self.has_vertex_normals => {
                job.extend(&mut self.normals, &line.point(&mut words).unwrap_or([f64::NAN; 3]))
            }
            Some("f") => {
                for corner in words {
                    let mut parts = corner.split('/');
                    let vertex = parts.next().and_then(|part| index(part, self.vertices.len()));
                    let normal = parts.nth(1).and_then(|part| index(part, self.normals.len() / 3));
                    self.has_vertex_normals &= normal == vertex;
                    let fault = || line.fault(format!("{} is not a corner", text::quoted(corner)));
                    self.polygons.add(vertex.ok_or_else(fault)?, job)?;
                }
                self.polygons.end_face(job)
            }
            _ => Ok(()),
        }
    }

    fn finish(self, job: &mut Reading<'_>) -> Result<Geometry> {
        let mut mesh = self.vertices.finish();
        ensure!(!mesh.positions.is_empty(), "it has no vertices");
        if self.has_vertex_normals && self.normals.len() == 3 * mesh.positions.len() {
            mesh.attributes.push(Attribute::new(Attribute::NORMAL, 3, self.normals));
        }
        self.polygons.cut(mesh, job)
    }
}
