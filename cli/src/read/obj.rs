//! Wavefront OBJ. Only vertices and faces matter here.

use std::fmt::Write;

use anyhow::{Context, Result, ensure};
use tobj::{LoadError, LoadOptions};

use super::{Geometry, polygons, text};

/// The `v` and `f` lines alone, whole and without comments, so that tobj sees a single model. A
/// last face of all vertices keeps it from dropping the unused ones.
fn essentials(text: &str) -> Result<(String, usize)> {
    let (mut kept, mut vertices) = (String::new(), 0);
    for line in text.replace("\\\n", " ").lines() {
        match Vec::from_iter(line.split('#').next().unwrap_or_default().split_whitespace())[..] {
            ["v", ref numbers @ ..] => {
                vertices += 1;
                let numeric =
                    numbers.len() >= 3 && numbers[..3].iter().all(|n| n.parse::<f64>().is_ok());
                ensure!(numeric, "`{}` is not a vertex of three numbers", line.trim());
                writeln!(kept, "v {}", numbers[..3].join(" "))?;
            }
            ["f", ref corners @ ..] => {
                let indices =
                    Vec::from_iter(corners.iter().filter_map(|corner| corner.split('/').next()));
                let is_index = |index: &&str| index.parse::<i32>().is_ok_and(|index| index != 0);
                ensure!(
                    indices.len() >= 3 && indices.iter().all(is_index),
                    "`{}` is not a face",
                    line.trim()
                );
                writeln!(kept, "f {}", indices.join(" "))?;
            }
            _ => {}
        }
    }
    ensure!(vertices > 0, "it has no vertices");
    kept += "f 1 1";
    (1..=vertices).try_for_each(|index| write!(kept, " {index}"))?;
    Ok((kept, vertices + 2))
}

pub(super) fn geometry(bytes: &[u8]) -> Result<Geometry> {
    let (text, last_face_len) = essentials(&text::decode(bytes))?;
    let no_materials = |_: &_| Err(LoadError::OpenFileFailed);
    let (mut models, _) =
        tobj::load_obj_buf(&mut text.as_bytes(), &LoadOptions::default(), no_materials)?;
    let mesh = models.pop().context("it has no model")?.mesh;

    let mut indices = &mesh.indices[..mesh.indices.len() - last_face_len];
    // tobj lists no sizes if all faces are triangles.
    let mut sizes = mesh.face_arities.iter();
    let faces =
        std::iter::from_fn(|| indices.split_off(..sizes.next().map_or(3, |&size| size as usize)));
    polygons::geometry(mesh.positions.as_chunks().0.to_vec(), faces)
}
