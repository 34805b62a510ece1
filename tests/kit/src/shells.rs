//! The generated grids that the benchmarks share.

use cuscratch::prelude::*;

type Coord = [i32; 3];

/// Every `ijk` in `[0, n)^3` with `a^2 <= sum (2c + 1 - n)^2 < b^2`, x-major.
pub fn shell(n: i32, a: i32, b: i32) -> Vec<Coord> {
    let square = |c: i32| (2 * c + 1 - n).pow(2);
    let mut voxels = Vec::new();
    for (x, y) in (0..n).flat_map(|x| (0..n).map(move |y| (x, y))) {
        let inside = |&z: &i32| (a * a..b * b).contains(&(square(x) + square(y) + square(z)));
        voxels.extend((0..n).filter(inside).map(|z| [x, y, z]));
    }
    voxels
}

pub fn shifted(voxels: &[Coord], by: Coord) -> impl Iterator<Item = Coord> {
    voxels.iter().map(move |voxel| [0, 1, 2].map(|axis| voxel[axis] + by[axis]))
}

/// A batch, as coordinates and as grids.
pub struct Shells {
    pub ijk: Buffer<Coord>,
    pub offsets: Offsets,
    pub grids: GridBatch,
}

impl Shells {
    /// For `thick2048`, the coordinates are those that the grid was refined from.
    pub fn new(cx: &Context, case: &str, batch: i32) -> cuscratch::Result<Self> {
        let voxels = match case {
            "shell512" => shell(512, 407, 413),
            "thick1024" | "thick2048" => shell(1024, 987, 1012),
            _ => shell(64, 48, 54),
        };
        let shifts = |member: i32| match case {
            "corner64" => vec![[-5; 3]],
            "scattered" => (12 * member + 1..=12 * member + 12)
                .map(|n| [7919, 104_729, 1_299_709].map(|step| n * step % 23_900 - 12_000))
                .collect(),
            _ => vec![[member % 8, 0, 0]],
        };
        let offsets = Offsets::from_counts((0..batch).map(|m| shifts(m).len() * voxels.len()))?;
        let ijk = Vec::from_iter((0..batch).flat_map(shifts).flat_map(|by| shifted(&voxels, by)));
        let ijk = cx.upload(&ijk)?;
        let mut grids = topology::from_ijk(cx, (&ijk, &offsets), Transform::IDENTITY)?;
        if case == "thick2048" {
            grids = topology::refine(cx, &grids, 2)?;
        }
        Ok(Self { ijk, offsets, grids })
    }
}
