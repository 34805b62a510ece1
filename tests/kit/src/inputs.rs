//! What the table of operators runs on.

use cuscratch::prelude::*;
use cuscratch::surface::BandView;
use cuscratch::{Ragged, Result, View};

use crate::random::Random;
use crate::solid::Solid;

/// Of a convolution. They make no whole number of 16 bytes.
pub const CHANNELS: usize = 6;

/// Made on the CPU, so that no kernel runs before an operator's own.
pub struct Inputs {
    pub points: Buffer<[f32; 3]>,
    /// The same points, and each moved a little.
    pub doubles: Buffer<[f64; 3]>,
    pub moved: Buffer<[f32; 3]>,
    /// 0 or 1 for each point.
    pub picks: Buffer<u8>,
    /// Of the points' box.
    pub side: f32,
    pub offsets: Offsets,
    pub grids: GridBatch,
    /// The voxels that `keep` keeps.
    pub kept: GridBatch,
    pub bytes: Vec<u8>,
    pub ijk: Buffer<[i32; 3]>,
    pub keep: Buffer<u8>,
    pub masks: Buffer<[u64; 8]>,
    pub of_voxels: Buffer<f32>,
    /// These two are positive, so that long sums of their products do not cancel.
    pub of_channels: Buffer<f32>,
    pub of_taps: Buffer<f32>,
    /// A gradient for `of_channels` that has nothing to do with it.
    pub upstream: Buffer<f32>,
    pub vertices: Buffer<[f32; 3]>,
    pub triangles: Buffer<[u32; 3]>,
    /// Small and positive.
    pub of_points: Buffer<f32>,
    /// It holds all points.
    pub ball: (Buffer<[f32; 3]>, Buffer<[u32; 3]>),
    /// Points on a ball, and their normals.
    pub scan: (Buffer<[f32; 3]>, Buffer<[f32; 3]>),
    pub brick: (Buffer<[f32; 3]>, Buffer<[u32; 3]>),
    /// That brick with a hole, and an inverted one that overlaps it. They have a point deep inside, and one far outside.
    pub broken: (Buffer<[f32; 3]>, Buffer<[u32; 3]>),
    pub deep: Buffer<[f32; 3]>,
    /// Of that ball and of a smaller one.
    bands: [(GridBatch, Buffer<f32>); 2],
}

impl Inputs {
    /// Three clouds of `len` points in all, in one box, and a strip of `len / 16` triangles.
    pub fn new(cx: &Context, len: usize, seed: u64) -> Result<Self> {
        let (host, random) = (Context::new(Stream::host()), &mut Random(seed));
        let side = (len as f32).cbrt();
        let points = Vec::from_iter(random.points(len).into_iter().map(|p| p.map(|c| c * side)));
        let offsets = Offsets::new([0, len / 8, len / 4, len])?;
        let grids = topology::from_points(&host, (&points, &offsets), Transform::IDENTITY)?;
        let keep = Vec::from_iter((0..grids.voxel_count()).map(|_| random.bits() as u8 % 2));
        let masks = Vec::from_iter((0..grids.leaf_count()).map(|_| [0; 8].map(|_| random.bits())));
        let corners =
            (0..len as u32 / 16 + 2).map(|i| [0.37 * (i / 2) as f32, 5.3 * (i % 2) as f32, 0.21]);
        let triangles = (0..len as u32 / 16).map(|i| [i, i + 1, i + 2]);
        let balls = [(0.5, 1.0), (1.1, 0.4)].map(|(centre, radius)| {
            Solid::ball([centre * side; 3], radius * side, len.ilog(4).saturating_sub(4))
        });
        let band_of = |ball: &Solid| -> Result<_> {
            let mesh = Mesh::new(&ball.vertices, &ball.triangles)?;
            let band = surface::signed_band(&host, &mesh, Self::coarse(), MeshOptions::default())?;
            Ok((band.grids.copy_to(cx)?, cx.upload(&band.distances)?))
        };
        let brick = Solid::cuboid([0.3; 3], [side + 8.0; 3]);
        let mut broken =
            brick.clone().and(Solid::cuboid([4.1; 3], [side + 12.0; 3]).inside_out()).loosened();
        broken.triangles.swap_remove(0);
        let scan = Solid::ball([0.3; 3], side, 2).drawn(&mut Random(seed), len / 2);
        Ok(Self {
            scan: (cx.upload(&scan.0)?, cx.upload(&scan.1)?),
            brick: (cx.upload(&brick.vertices)?, cx.upload(&brick.triangles)?),
            broken: (cx.upload(&broken.vertices)?, cx.upload(&broken.triangles)?),
            deep: cx.upload(&[[side / 2.0 + 6.0; 3], [-99.0; 3]])?,
            points: cx.upload(&points)?,
            doubles: cx.upload(&Vec::from_iter(points.iter().map(|at| at.map(f64::from))))?,
            moved: cx.upload(&Vec::from_iter(
                points.iter().map(|at| at.map(|c| c + 0.3 * random.unit())),
            ))?,
            picks: cx.upload(&Vec::from_iter(points.iter().map(|_| random.bits() as u8 % 2)))?,
            side,
            offsets,
            kept: topology::prune(&host, &grids, &keep)?.copy_to(cx)?,
            bytes: grids.to_bytes()?,
            ijk: cx.upload(&topology::coordinates(&host, &grids)?)?,
            keep: cx.upload(&keep)?,
            masks: cx.upload(&masks)?,
            of_voxels: cx.upload(&random.numbers(grids.voxel_count()))?,
            of_channels: cx
                .upload(random.points::<CHANNELS>(grids.voxel_count()).as_flattened())?,
            of_taps: cx.upload(random.points::<CHANNELS>(27 * CHANNELS).as_flattened())?,
            vertices: cx.upload(&Vec::from_iter(corners))?,
            triangles: cx.upload(&Vec::from_iter(triangles))?,
            grids: grids.copy_to(cx)?,
            of_points: cx.upload(&Vec::from_iter(points.iter().map(|_| 0.1 * random.unit())))?,
            ball: (cx.upload(&balls[0].vertices)?, cx.upload(&balls[0].triangles)?),
            upstream: cx.upload(random.points::<CHANNELS>(grids.voxel_count()).as_flattened())?,
            bands: [band_of(&balls[0])?, band_of(&balls[1])?],
        })
    }

    /// That of the bands.
    pub fn coarse() -> Transform {
        Transform::new(2.0, 0.0).expect("it is a valid one")
    }

    pub fn field(&self) -> (&Grids, &Buffer<f32>) {
        (&self.bands[0].0, &self.bands[0].1)
    }

    pub fn band(&self, which: usize) -> BandView<'_> {
        BandView::new(&self.bands[which].0, &self.bands[which].1, MeshOptions::default().band)
    }

    pub fn points(&self) -> Ragged<'_, [f32; 3]> {
        (&self.points, &self.offsets).into()
    }

    pub fn coordinates(&self) -> View<'_, f32> {
        self.points.view().cast().expect("a point is three numbers")
    }

    pub fn on_points(&self) -> Features<'_> {
        Features::new(self.coordinates(), 3)
    }

    pub fn in_channels(&self) -> Features<'_> {
        Features::new(&self.of_channels, CHANNELS)
    }

    pub fn of_each_channel(&self) -> View<'_, f32> {
        self.of_taps.view().slice(..CHANNELS).expect("a tap has as many")
    }

    pub fn on_voxels(&self) -> Features<'_> {
        Features::new(&self.of_voxels, 1)
    }
}
