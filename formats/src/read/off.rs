//! Geomview's OFF, as text.

use cuscratch_base::Result;

use crate::Geometry;
use crate::parse::text::{self, Line};
use crate::parse::{Column, Polygons, Reading, Rows, ensure, fault};

pub(super) fn read(bytes: &[u8], job: &mut Reading<'_>) -> Result<Geometry> {
    let text = text::decode(bytes);
    let mut lines = text::lines_without_comments(&text);
    let mut next = || lines.next().ok_or_else(|| fault!("it is cut short"));

    // The keyword is optional, and ModelNet's files have the counts right after it.
    let first = next()?;
    let (prefix, rest) = first.text.split_once("OFF").unwrap_or(("", first.text));
    ensure!(
        prefix.chars().all(|letter| "STCN".contains(letter)) && !rest.contains("BINARY"),
        "it starts with {}; only 3-D OFF as text is read",
        text::quoted(first.text)
    );
    let counts = if rest.is_empty() { next()? } else { Line { text: rest, ..first } };
    let mut words = counts.words();
    let (vertices, faces) = (counts.whole(words.next())?, counts.whole(words.next())?);
    ensure!(
        vertices.saturating_add(faces) <= text.len(),
        "it is cut short: it claims {vertices} vertices and {faces} faces"
    );

    let normal: &[_] = if prefix.contains('N') { &["nx", "ny", "nz"] } else { &[] };
    let color: &[_] = if prefix.contains('C') { &["red", "green", "blue"] } else { &[] };
    let names = [&["x", "y", "z"], normal, color].concat();
    let columns = Vec::from_iter(names.iter().map(|name| Column::new(name, None)));
    let (mut rows, mut polygons) = (Rows::new(&columns, [0, 1, 2], job), Polygons::default());
    for _ in 0..vertices {
        let line = next()?;
        rows.push_words(line, &Vec::from_iter(line.words().take(names.len())), job)?;
    }
    for _ in 0..faces {
        // Its corners may run over several lines. What follows the last is a colour.
        let mut line = next()?;
        let mut words = line.words();
        for _ in 0..line.whole(words.next())? {
            let mut word = words.next();
            if word.is_none() {
                line = next()?;
                words = line.words();
                word = words.next();
            }
            polygons.add(line.number(word)?, job)?;
        }
        polygons.end_face(job)?;
    }
    job.leave_out_lines(next().ok())?;
    polygons.cut(rows.finish(), job)
}
