//! A sensor's poses, one for each frame.

use cuscratch_base::Result;
use glam::{DMat4, DQuat, DVec3};

use super::npy;
use crate::parse::text::{self, Line};
use crate::parse::{Reading, ensure, fault};

/// By rows.
type Matrix = [[f64; 4]; 4];

pub(super) fn from_array(bytes: &[u8], job: &mut Reading<'_>) -> Result<Vec<Matrix>> {
    let npy::Array { shape, values, .. } = npy::array(bytes, job)?;
    ensure!(matches!(shape[..], [4, 4] | [_, 4, 4]), "its shape is {shape:?}, not (F, 4, 4)");
    Ok(values.as_chunks::<4>().0.as_chunks().0.to_vec())
}

pub(super) fn from_text(bytes: &[u8]) -> Result<Vec<Matrix>> {
    let text = text::decode(bytes);
    let lines = Vec::from_iter(text::lines_without_comments(&text));
    let first = *lines.first().ok_or_else(|| fault!("it holds no pose"))?;
    match numbers_of(first)?.len() {
        3 => lines.chunks(5).map(of_log).collect(),
        8 if names_real_part_first(&text) => {
            Err(fault!("its header puts qw first, and TUM's rows end with qx qy qz qw"))
        }
        8 => lines.into_iter().map(of_tum).collect(),
        len => Err(first.fault(format!(
            "it has {len} numbers; Open3D's .log starts with 3, and TUM's rows have 8"
        ))),
    }
}

fn names_real_part_first(text: &str) -> bool {
    text.lines().any(|line| {
        line.to_lowercase()
            .replace('_', "")
            .split_once("qw")
            .is_some_and(|(_, rest)| rest.contains("qx"))
    })
}

fn numbers_of(line: Line<'_>) -> Result<Vec<f64>> {
    line.words().map(|word| line.number(Some(word))).collect()
}

fn exactly<const N: usize>(line: Line<'_>) -> Result<[f64; N]> {
    numbers_of(line)?
        .try_into()
        .map_err(|all: Vec<_>| line.fault(format!("it has {} numbers, not {N}", all.len())))
}

/// A line of three numbers, and then the matrix.
fn of_log(lines: &[Line<'_>]) -> Result<Matrix> {
    exactly::<3>(lines[0])?;
    let rows = lines[1..].iter().map(|&line| exactly(line)).collect::<Result<Vec<_>>>()?;
    rows.try_into().map_err(|_| lines[0].fault("the matrix after it is cut short"))
}

/// A time, a position, and a quaternion whose real part is last.
fn of_tum(line: Line<'_>) -> Result<Matrix> {
    let [_, x, y, z, turn @ ..] = exactly::<8>(line)?;
    let turn = DQuat::from_array(turn);
    if !(0.99..=1.01).contains(&turn.length()) {
        return Err(line.fault(format!(
            "the pose is not rigid: its quaternion has the length {:.3}",
            turn.length()
        )));
    }
    Ok(DMat4::from_rotation_translation(turn.normalize(), DVec3::new(x, y, z))
        .transpose()
        .to_cols_array_2d())
}
