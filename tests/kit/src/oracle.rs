//! The operators' definitions, on sets of coordinates.

use std::array;
use std::collections::BTreeSet;

use cuscratch::topology::{ConvGeometry, Neighbors};

pub type Coord = [i32; 3];
pub type Voxels = BTreeSet<Coord>;

pub fn add(a: Coord, b: Coord) -> Coord {
    array::from_fn(|axis| a[axis] + b[axis])
}

pub fn cube(min: Coord, max: Coord) -> impl Iterator<Item = Coord> {
    (min[0]..=max[0]).flat_map(move |x| {
        (min[1]..=max[1]).flat_map(move |y| (min[2]..=max[2]).map(move |z| [x, y, z]))
    })
}

/// All members' voxels in row order.
pub fn rows(members: &[Voxels]) -> Vec<Coord> {
    let sorted = members.iter().flat_map(|voxels| {
        let mut rows = Vec::from_iter(voxels.iter().copied());
        rows.sort_by_key(|voxel| [12, 7, 3, 0].map(|bits| voxel.map(|c| c >> bits)));
        rows
    });
    sorted.collect()
}

fn scaled(voxel: Coord, by: [u32; 3]) -> Coord {
    array::from_fn(|axis| voxel[axis] * by[axis] as i32)
}

pub fn box_dilate(voxels: &Voxels, low: Coord, high: Coord) -> Voxels {
    voxels.iter().flat_map(|&voxel| cube(add(voxel, low), add(voxel, high))).collect()
}

pub fn refine(voxels: &Voxels, factor: [u32; 3]) -> Voxels {
    let corners = voxels.iter().map(|&voxel| scaled(voxel, factor)).collect();
    box_dilate(&corners, [0; 3], factor.map(|f| f as i32 - 1))
}

pub fn coarsen(voxels: &Voxels, factor: [u32; 3]) -> Voxels {
    let parent =
        |v: &Coord| array::from_fn(|i| i64::from(v[i]).div_euclid(factor[i].into()) as i32);
    voxels.iter().map(parent).collect()
}

pub fn neighborhood(neighbors: Neighbors) -> impl Iterator<Item = Coord> {
    let most = match neighbors {
        Neighbors::Face => 1,
        Neighbors::Edge => 2,
        Neighbors::Vertex => 3,
    };
    cube([-1; 3], [1; 3]).filter(move |step| step.iter().map(|c| c.abs()).sum::<i32>() <= most)
}

pub fn dilate(voxels: &Voxels, neighbors: Neighbors, radius: u32) -> Voxels {
    (0..radius).fold(voxels.clone(), |voxels, _| {
        voxels.iter().flat_map(|&v| neighborhood(neighbors).map(move |step| add(v, step))).collect()
    })
}

/// With the default padding spelled out.
fn centred(kernel: [u32; 3], stride: [u32; 3]) -> ConvGeometry {
    ConvGeometry::new(kernel, stride).with_padding(kernel.map(|k| (k - 1) / 2))
}

pub fn conv(voxels: &Voxels, kernel: [u32; 3], stride: [u32; 3]) -> Voxels {
    conv_with(voxels, centred(kernel, stride))
}

pub fn conv_transpose(voxels: &Voxels, kernel: [u32; 3], stride: [u32; 3]) -> Voxels {
    conv_transpose_with(voxels, centred(kernel, stride))
}

/// The rule by which NanoVDB's results were pruned.
pub fn is_kept([i, j, k]: Coord) -> bool {
    i & 8 == 0 && (j + k) & 1 == 0
}

fn narrow(sizes: [i64; 3]) -> [u32; 3] {
    sizes.map(|size| size as u32)
}

/// For each tap, x-major, the step from `stride * c` to the source voxel that target voxel `c` meets.
pub fn steps(geometry: ConvGeometry) -> impl Iterator<Item = Coord> {
    let padding = geometry.padding().map(|padding| -(padding as i32));
    cube([0; 3], geometry.kernel().map(|k| k as i32 - 1))
        .map(move |tap| add(scaled(tap, narrow(geometry.dilation())), padding))
}

/// The source voxels that target voxel `c` meets, tap by tap.
pub fn met_by(c: Coord, geometry: ConvGeometry) -> impl Iterator<Item = Coord> {
    steps(geometry).map(move |step| add(scaled(c, narrow(geometry.stride())), step))
}

pub fn conv_with(voxels: &Voxels, geometry: ConvGeometry) -> Voxels {
    let stride = narrow(geometry.stride());
    let centres =
        voxels.iter().flat_map(|&v| steps(geometry).map(move |step| add(v, step.map(|t| -t))));
    let on_stride = centres.filter(|centre| (0..3).all(|i| centre[i] % stride[i] as i32 == 0));
    coarsen(&on_stride.collect(), stride)
}

pub fn conv_transpose_with(voxels: &Voxels, geometry: ConvGeometry) -> Voxels {
    voxels.iter().flat_map(|&c| met_by(c, geometry)).collect()
}
