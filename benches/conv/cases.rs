//! The batches of voxels that the layers run on.

use std::collections::{BTreeSet, HashSet};

use anyhow::{Result, ensure};
use cuscratch::prelude::*;
use cuscratch::torch::KernelMap;
use cuscratch::torch::tch::{self, Tensor};

use cuscratch_kit::{data, shells};

pub(crate) const NAMES: [&str; 4] = ["lidar1", "lidar16", "room16", "shell512"];

type Coord = [i32; 3];

pub(crate) struct Case {
    members: Vec<Vec<Coord>>,
    pub(crate) ijk: Tensor,
    pub(crate) offsets: Offsets,
    pub(crate) grid: Grid,
}

/// Member m is the scan turned about z by 0.7 m radians, and moved to have no negative voxel.
fn turned(scan: &str, voxel_size: f64, members: u32) -> Vec<Vec<Coord>> {
    let points = data::scan(scan);
    let member = |m: u32| {
        let (sin, cos) = (0.7 * f64::from(m)).sin_cos();
        let voxels = BTreeSet::from_iter(points.iter().map(|point| {
            let [x, y, z] = point.map(f64::from);
            [x * cos - y * sin, x * sin + y * cos, z].map(|c| (c / voxel_size + 0.5).floor() as i32)
        }));
        let least = [0, 1, 2].map(|axis| -voxels.iter().map(|voxel| voxel[axis]).min().unwrap());
        shells::shifted(&Vec::from_iter(voxels), least).collect()
    };
    (0..members).map(member).collect()
}

impl Case {
    pub(crate) fn new(name: &str, device: tch::Device) -> Result<Self> {
        let (members, voxels) = match name {
            "lidar1" => (turned("lidar_nuscenes", 0.1, 1), 17_890.0),
            "lidar16" => (turned("lidar_nuscenes", 0.1, 16), 286_576.0),
            "room16" => (turned("indoor_room_scan1", 0.05, 16), 449_307.0),
            _ => (vec![shells::shell(512, 407, 413)], 1_580_992.0),
        };
        let offsets = Offsets::from_counts(members.iter().map(Vec::len))?;
        let ijk = Tensor::from_slice(members.concat().as_flattened()).view([-1, 3]).to(device);
        let grid = Ops::new().from_ijk((&ijk, &offsets), Transform::IDENTITY)?;
        ensure!((grid.voxel_count() as f64 / voxels - 1.0).abs() < 1e-3, "{name} has other voxels");
        Ok(Self { members, ijk, offsets, grid })
    }

    /// Whether some taps of the K = 3 map have as many pairs as a search finds. The layers' checks
    /// go on to use all of them.
    pub(crate) fn is_paired_by(&self, map: &KernelMap) -> Result<bool> {
        let sets = Vec::from_iter(self.members.iter().map(HashSet::<&Coord>::from_iter));
        let taps = &map.pairs()?.taps;
        Ok([0, 4, 13, 25].into_iter().all(|tap: i32| {
            let step = [tap / 9 - 1, tap / 3 % 3 - 1, tap % 3 - 1];
            let pairs = self.members.iter().zip(&sets).map(|(voxels, set)| {
                shells::shifted(voxels, step).filter(|voxel| set.contains(voxel)).count()
            });
            taps.ranges().nth(tap as usize).unwrap().len() == pairs.sum::<usize>()
        }))
    }
}
