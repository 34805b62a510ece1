//! The one table of operators. The allocator matrix, the failure tests and the benchmarks
//! `first_call`, `load` and `scaling` each run all of it.

use cuscratch::bvh::{
    Branch, BuildOptions, FpsMode, FpsOptions, Heads, KnnOptions, MlsOptions, RadiusOptions,
    RayOptions, Upstream,
};
use cuscratch::network::{Aggregation, ConvOptions, Direction, Filter, Grouping, NormOptions, Qkv};
use cuscratch::prelude::*;
use cuscratch::surface::{Band, IsoOptions};
use cuscratch::topology::{Basis, Capacity, Change, Curve, FixedBatch, Reduction, SampleOptions};
use cuscratch::volume::{Camera, DepthFrames, Map, MapOptions, MarchOptions, Opacity, Pose, Scans};
use cuscratch::{AnyBuffer, AnyContext, Determinism, Result};

use crate::inputs::{CHANNELS, Inputs};
use crate::outputs::Outputs;

pub type Operator = fn(&AnyContext, &Inputs) -> Result<Outputs>;

const BOX: IndexBox = IndexBox::new([-1, 2, 1], [20, 9, 30]);
const UNIT: Transform = Transform::IDENTITY;

pub const OPERATORS: &[(&str, Operator)] = &[
    ("from_ijk", |cx, i| {
        Outputs::grids(topology::from_ijk(cx, (&i.ijk, i.grids.offsets()), UNIT)?)
    }),
    ("from_points", |cx, i| {
        let grids = topology::from_points(cx, i.points(), UNIT)?;
        let rows = topology::lookup_points(cx, &grids, i.points())?;
        Outputs::grids(grids)?.and_exact(rows)
    }),
    ("from_dense", |cx, i| {
        let bounds = Vec::from_iter(i.grids.members().filter_map(|member| member.bounds));
        Outputs::grids(topology::from_dense(cx, &bounds, UNIT)?)
    }),
    ("from_mesh", |cx, i| {
        let (mesh, options) = (Mesh::new(&i.vertices, &i.triangles)?, MeshOptions::default());
        let band = topology::from_mesh_with_distances(cx, &mesh, UNIT, options, cx.output())?;
        Outputs::grids(band.grids)?.and_rounded(band.distances)
    }),
    ("from_bytes", |cx, i| Outputs::grids(GridBatch::from_bytes(cx, &i.bytes)?.grids)),
    ("copy_to", |cx, i| Outputs::grids(i.grids.copy_to(cx)?)),
    ("refine", |cx, i| Outputs::grids(topology::refine(cx, &i.grids, 2)?)),
    ("coarsen", |cx, i| Outputs::grids(topology::coarsen(cx, &i.grids, 2)?)),
    ("dilate", |cx, i| Outputs::grids(topology::dilate(cx, &i.grids, Neighbors::Vertex)?)),
    ("box_dilate", |cx, i| Outputs::grids(topology::box_dilate(cx, &i.grids, 0, 2)?)),
    ("conv_grid", |cx, i| Outputs::grids(topology::conv_grid(cx, &i.grids, 5, 3)?)),
    ("conv_transpose_grid", |cx, i| {
        Outputs::grids(topology::conv_transpose_grid(cx, &i.grids, 3, 2)?)
    }),
    ("chain", |cx, i| {
        let wider = Pass::dilate_by(Neighbors::Face, 2);
        let passes = [Pass::conv(3, 2), wider, Pass::coarsen(16), Pass::refine(2)];
        Outputs::grids(topology::chain(cx, &i.grids, &passes)?)
    }),
    ("prune", |cx, i| {
        let kept = topology::prune(cx, &i.grids, &i.keep)?;
        let rows = topology::row_map(cx, &kept, &i.grids)?;
        Outputs::grids(kept)?.and_exact(rows)
    }),
    ("prune_leaves", |cx, i| Outputs::grids(topology::prune_leaves(cx, &i.grids, &i.masks)?)),
    ("merge", |cx, i| Outputs::grids(topology::merge(cx, &[&i.grids, &i.grids])?)),
    ("clip", |cx, i| Outputs::grids(topology::clip(cx, &i.grids, BOX)?)),
    ("intersect", |cx, i| Outputs::grids(topology::intersect(cx, &i.grids, &i.kept)?)),
    ("subtract", |cx, i| Outputs::grids(topology::subtract(cx, &i.grids, &i.kept)?)),
    ("select", |cx, i| Outputs::grids(topology::select(cx, &i.grids, &[2, 1, 0])?)),
    ("concat", |cx, i| Outputs::grids(topology::concat(cx, &[&i.grids, &i.grids])?)),
    ("coordinates", |cx, i| Outputs::exact(topology::coordinates(cx, &i.grids)?)),
    ("voxel_centers", |cx, i| {
        Outputs::exact(topology::voxel_centers::<[f64; 3], _, _>(cx, &i.grids)?)
    }),
    ("row_members", |cx, i| Outputs::exact(topology::row_members(cx, &i.offsets)?)),
    ("curve_order", |cx, i| Outputs::exact(topology::curve_order(cx, &i.grids, Curve::Hilbert)?)),
    ("lookup", |cx, i| {
        Outputs::exact(topology::lookup(cx, &i.grids, (&i.ijk, i.grids.offsets()))?)?
            .and_exact(topology::lookup_points(cx, &i.grids, i.points())?)
    }),
    ("inject", |cx, i| {
        Outputs::exact(topology::inject(cx, &i.grids, &i.grids, i.on_voxels(), 0.0)?)
    }),
    ("kernel_pairs", |cx, i| {
        let map = topology::kernel_pairs(cx, &i.grids, &i.grids, ConvGeometry::new(3, 1))?;
        Outputs::exact(map.sources)?.and_exact(map.targets)
    }),
    ("conv", |cx, i| conv(cx, i, 1)),
    ("conv_depthwise", |cx, i| conv(cx, i, CHANNELS)),
    ("conv_normalized", |cx, i| {
        let (map, each) = (
            network::kernel_map(cx, &i.grids, &i.grids, ConvGeometry::new(3, 1))?,
            i.of_each_channel(),
        );
        let norm =
            NormOptions::default().with_running(each, each, false).with_residual(&i.of_channels);
        let filter = Filter::new(&i.of_taps, CHANNELS);
        Outputs::rounded(network::conv(
            cx,
            &map,
            i.in_channels(),
            filter,
            ConvOptions::default().with_norm(norm),
        )?)
    }),
    ("voxelize", |cx, i| {
        let side = f64::from(i.side);
        let voxelizer = network::Voxelizer::new([1.0; 3], [side; 3], 1.5)
            .with_max_points(2)
            .with_max_voxels(i.points.len() / 8);
        let points = Features::new(i.points.view().cast::<f32>()?, 3);
        let found = network::voxelize::<f32, _, _, _>(cx, points, Some(&i.offsets), &voxelizer)?;
        Outputs::grids(found.grids)?.and_exact(found.features)?.and_exact(found.rows)
    }),
    ("batch_norm", |cx, i| {
        let norm = NormOptions::default().with_affine(i.of_each_channel(), i.of_each_channel());
        let norm = norm.with_residual(&i.of_channels);
        let found = network::batch_norm(cx, i.in_channels(), norm)?;
        let backward = network::batch_norm_backward(
            cx,
            i.in_channels(),
            norm,
            &found.statistics,
            &i.upstream,
        )?;
        let gradients = [backward.features, backward.weight, backward.bias]
            .into_iter()
            .chain(backward.residual);
        gradients.into_iter().try_fold(Outputs::rounded(found.values)?, Outputs::and_rounded)
    }),
    ("group_norm", |cx, i| {
        let norm = NormOptions::default().with_affine(i.of_each_channel(), i.of_each_channel());
        let (members, features) = (i.grids.offsets(), i.in_channels());
        let found = network::group_norm(cx, members, features, 2, norm)?;
        let backward = network::group_norm_backward(
            cx,
            members,
            features,
            2,
            norm,
            &found.statistics,
            &i.upstream,
        )?;
        Outputs::rounded(found.values)?.and_rounded(backward.features)?.and_rounded(backward.bias)
    }),
    ("windows", |cx, i| {
        let windows = network::groups(cx, &i.grids, Grouping::windows(5, 2))?;
        Outputs::exact(cx.upload(windows.order())?)?.and_exact(cx.upload(windows.spans())?)
    }),
    ("attention", |cx, i| {
        let patches = network::groups(cx, &i.grids, Grouping::full_patches(24, Curve::Hilbert))?;
        let qkv = Qkv::apart([&i.of_channels, &i.upstream, &i.of_channels], 1, CHANNELS);
        let found = network::attention(cx, &patches, qkv)?;
        let backward =
            network::attention_backward(cx, qkv, &found.values, &found.softmax, &i.upstream)?;
        Outputs::rounded(found.values)?.and_rounded(backward)
    }),
    ("rotary", |cx, i| {
        Outputs::rounded(network::rotary(
            cx,
            &i.grids,
            Qkv::apart([&i.of_channels; 3], 1, CHANNELS),
            100.0,
        )?)
    }),
    ("aggregate", |cx, i| {
        let options = RadiusOptions::default().with_max_neighbors(6).with_squared_distances();
        let near = bvh::radius_search_of_points(cx, &bvh::build(cx, i.points())?, 1.5, options)?;
        let how = Aggregation::Weighted(
            near.squared_distances.as_ref().expect("they were asked for").view(),
        );
        let found = network::aggregate(cx, &near, i.on_points(), how)?;
        let backward = network::aggregate_backward(
            cx,
            &near,
            i.on_points(),
            how,
            &found.shares,
            i.coordinates(),
        )?;
        backward
            .weights
            .into_iter()
            .chain([backward.features])
            .try_fold(Outputs::rounded(found.values)?, Outputs::and_rounded)
    }),
    ("gather", |cx, i| {
        let nearest = bvh::knn_of_points(cx, &bvh::build(cx, i.points())?, 4, Default::default())?;
        let rows = network::gather(cx, &nearest, i.on_points())?;
        Outputs::rounded(network::gather_backward(cx, &nearest, Features::new(&rows, 3))?)?
            .and_exact(rows)
    }),
    ("pool_voxels", |cx, i| {
        let map = strided_map(cx, i)?;
        let pooled = network::pool(cx, &map, i.in_channels(), Reduction::Max)?;
        Outputs::exact(network::pool_backward(cx, &map, &pooled.pooling, &pooled.values)?)?
            .and_exact(network::unpool(cx, &map, Features::new(&pooled.values, CHANNELS))?)
    }),
    ("to_dense", |cx, i| {
        let dense = network::to_dense(cx, &i.grids, i.in_channels(), BOX)?;
        Outputs::exact(network::features_from_dense(cx, &i.grids, &dense, CHANNELS, BOX)?)?
            .and_exact(dense)
    }),
    ("pool_max", |cx, i| pool(cx, i, Reduction::Max)),
    ("pool_mean", |cx, i| pool(cx, i, Reduction::Mean)),
    ("sample", |cx, i| {
        let values = topology::sample(cx, &i.grids, i.points(), i.on_voxels())?;
        let upstream = Features::new(&values, 1);
        let backward =
            topology::sample_backward(cx, &i.grids, i.points(), i.on_voxels(), upstream)?;
        Outputs::rounded(values)?.and_rounded(backward)
    }),
    ("sample_with", |cx, i| {
        let options = SampleOptions::default()
            .with_basis(Basis::Quadratic)
            .with_background(2.0)
            .with_gradient();
        let values = topology::sample_with(cx, &i.grids, i.points(), i.on_voxels(), options)?;
        let spread =
            topology::splat_with(cx, &i.grids, i.points(), Features::new(&values, 1), options)?;
        Outputs::rounded(values)?.and_rounded(spread)
    }),
    ("splat", |cx, i| Outputs::rounded(topology::splat(cx, &i.grids, i.points(), i.on_points())?)),
    ("blocks", |cx, i| {
        let blocks = vbm::build(cx, &i.grids, Default::default())?;
        Outputs::exact(vbm::coordinates(cx, &i.grids, &blocks)?)?
            .and_exact(vbm::leaf_offsets(cx, &i.grids, &blocks)?)?
            .and_exact(vbm::neighbors(cx, &i.grids, &blocks, Neighbors::Face)?)
    }),
    ("stencil", |cx, i| {
        let blocks = vbm::build(cx, &i.grids, Default::default())?;
        Outputs::exact(vbm::stencil(cx, &i.grids, &blocks, &i.of_voxels, &[[[0.3; 3]; 3]; 3], 1.0)?)
    }),
    ("group_points", |cx, i| {
        let grouped = topology::group_points(cx, &i.grids, i.points())?;
        Outputs::exact(grouped.order)?.and_exact(grouped.offsets)
    }),
    ("splat_in_order", |cx, i| {
        let cx = cx.with_determinism(Determinism::Required);
        Outputs::rounded(topology::splat(&cx, &i.grids, i.points(), i.on_points())?)
    }),
    ("rebuild_by", |cx, i| {
        let mut shifted =
            FixedBatch::new(cx, i.grids.transforms(), Capacity::of(&i.grids).with_headroom(200))?;
        shifted.rebuild_by(cx, &fixed(cx, i)?, Pass::box_dilate([1, 0, 0], [1, 0, 0]))?;
        Outputs::grids(shifted.resolve(cx)?)
    }),
    ("fixed_stencil", |cx, i| {
        let grids = fixed(cx, i)?;
        let blocks = vbm::build(cx, &grids, Default::default())?;
        Outputs::exact(vbm::stencil(cx, &grids, &blocks, &i.of_voxels, &[[[0.3; 3]; 3]; 3], 1.0)?)
    }),
    ("fixed_rows", |cx, i| {
        let mut kept = FixedBatch::new(cx, i.grids.transforms(), Capacity::of(&i.grids))?;
        kept.rebuild_by(cx, &fixed(cx, i)?, Change::Prune(i.keep.view()))?;
        Outputs::exact(topology::coordinates(cx, &kept)?)?
            .and_exact(topology::row_members(cx, kept.offsets())?)
    }),
    ("knn", |cx, i| {
        let found = bvh::knn(cx, &bvh::build(cx, i.points())?, i.points(), 8, Default::default())?;
        Outputs::exact(found.indices)?.and_exact(found.squared_distances)
    }),
    ("knn_of_points", |cx, i| {
        let options = KnnOptions::default().with_radius(1.0).with_positions();
        let found = bvh::knn_of_points(cx, &bvh::build(cx, i.points())?, 4, options)?;
        Outputs::exact(found.indices)?.and_exact(found.positions.expect("they were asked for"))
    }),
    ("knn_long_f64", |cx, i| {
        let tree = bvh::build(cx, (&i.doubles, &i.offsets))?;
        let options =
            KnnOptions::default().with_radius(2.7).with_truncation().with_packed_indices();
        let found = bvh::knn_of_points(cx, &tree, 50, options)?;
        Outputs::exact(found.indices)?.and_exact(found.truncated.expect("it was asked for"))
    }),
    ("radius_search", |cx, i| {
        let ring =
            BuildOptions::default().with_period([f64::from(i.side), f64::INFINITY, f64::INFINITY]);
        let (tree, options) = (
            bvh::build_with(cx, i.points(), ring)?,
            RadiusOptions::default().with_squared_distances(),
        );
        let found = bvh::radius_search(cx, &tree, i.points(), 2.0, options)?;
        Outputs::exact(found.indices)?
            .and_exact(found.squared_distances.expect("they were asked for"))
    }),
    ("chamfer", |cx, i| {
        let moved = (&i.moved, &i.offsets);
        let found = bvh::chamfer(cx, i.points(), moved)?;
        let nearest = found.nearest.each_ref().map(Buffer::view);
        let gradients = bvh::chamfer_backward(cx, i.points(), moved, nearest, &found.means)?;
        gradients.into_iter().try_fold(Outputs::rounded(found.means)?, Outputs::and_rounded)
    }),
    ("mls_conditional", |cx, i| {
        let (tree, options) = (bvh::build(cx, i.points())?, MlsOptions::default());
        let branches =
            [&i.points, &i.moved].map(|at| Branch::new(&tree, (at, &i.offsets), i.on_points()));
        let fit = bvh::mls_conditional(cx, &i.picks, branches, options)?;
        let upstream = Upstream::new(&fit.indices, i.coordinates());
        let [backward, _] =
            bvh::mls_conditional_backward(cx, &i.picks, branches, options, upstream)?;
        Outputs::rounded(fit.values)?.and_rounded(backward.features)
    }),
    ("mls", |cx, i| {
        let (tree, options) = (bvh::build(cx, i.points())?, MlsOptions::default());
        let fit = bvh::mls(cx, &tree, i.points(), i.on_points(), options)?;
        let upstream = Upstream::new(&fit.indices, i.coordinates());
        let backward = bvh::mls_backward(cx, &tree, i.points(), i.on_points(), options, upstream)?;
        Outputs::rounded(fit.values)?.and_rounded(backward.features)
    }),
    ("displaced", |cx, i| {
        let (tree, shape) = (bvh::build(cx, i.points())?, Heads::new(&i.offsets, 1, 3, 8)?);
        let mixed = bvh::interpolate_displaced(cx, &tree, &shape, &i.points, i.coordinates())?;
        let (indices, distances) = (&mixed.nearest.indices, &mixed.nearest.squared_distances);
        let backward =
            bvh::interpolate_displaced_backward(cx, &shape, indices, distances, i.coordinates())?;
        Outputs::rounded(mixed.values)?.and_rounded(backward)
    }),
    ("fps", |cx, i| fps(cx, i, i.offsets.total() / 20, FpsMode::ExactBucketed)),
    ("fps_full_scan", |cx, i| fps(cx, i, 20, FpsMode::ExactFullScan)),
    ("mesh_rays", |cx, i| {
        let (mut tree, options) =
            (bvh::build_mesh(cx, &i.ball.0, &i.ball.1)?, RayOptions::default());
        tree.refit(cx, &i.ball.0)?;
        let hits = bvh::cast_rays(cx, &tree, &i.points, &i.moved, options)?;
        let backward =
            bvh::cast_rays_backward(cx, &tree, &i.points, &i.moved, &hits, &i.of_points)?;
        Outputs::exact(bvh::any_hits(cx, &tree, &i.points, &i.moved, options)?)?
            .and_rounded(hits.t)?
            .and_rounded(backward.vertices)
    }),
    ("closest_points", |cx, i| {
        let tree = bvh::build_mesh(cx, &i.vertices, &i.triangles)?;
        let found = bvh::closest_points(cx, &tree, &i.points)?;
        // Where two faces tie in f32, the back ends may name either, so the gradient is for the first.
        let first = cx.scratch().zeros::<i64>(i.points.len())?;
        let contacts =
            bvh::Contacts::new(found.distances.view(), first.view(), found.barycentric.view());
        let backward = bvh::distances_backward(cx, &tree, &i.points, contacts, &i.of_points)?;
        Outputs::rounded(found.distances)?.and_rounded(backward.queries)
    }),
    ("signed_distances", |cx, i| {
        let tree = bvh::build_mesh(cx, &i.ball.0, &i.ball.1)?;
        // Their last digits follow the tree's shape, which differs between back ends.
        bvh::winding_numbers(cx, &tree, &i.points)?;
        Outputs::rounded(bvh::signed_distances(cx, &tree, &i.points)?.distances)
    }),
    ("signed_band", |cx, i| {
        let mesh = Mesh::new(&i.ball.0, &i.ball.1)?;
        band(surface::signed_band(cx, &mesh, Inputs::coarse(), MeshOptions::default())?)
    }),
    ("mended_band", |cx, i| {
        let mesh = Mesh::new(&i.broken.0, &i.broken.1)?;
        let band = surface::signed_band(cx, &mesh, Inputs::coarse(), MeshOptions::default())?;
        surface::sharp_mesh::<[f32; 3], _, _>(cx, &band)?;
        // Rounding decides which triangles of a hole's cover get a tip.
        Outputs::rounded(surface::sample(cx, &band, &i.deep)?.distances)
    }),
    ("sharp_mesh", |cx, i| {
        let mesh = Mesh::new(&i.brick.0, &i.brick.1)?;
        let band = surface::signed_band(cx, &mesh, Inputs::coarse(), MeshOptions::default())?;
        let found = surface::sharp_mesh::<[f32; 3], _, _>(cx, &band)?;
        Outputs::exact(found.triangles)?.and_rounded(found.vertices)
    }),
    ("sample_band", |cx, i| {
        let found = surface::sample(cx, i.band(1), &i.points)?;
        Outputs::rounded(found.distances)?.and_rounded(found.gradients)
    }),
    ("components", |cx, i| {
        Outputs::exact(topology::components(cx, &i.kept, Neighbors::Face)?.labels)
    }),
    ("difference", |cx, i| band(surface::difference(cx, i.band(0), i.band(1))?)),
    ("offset", |cx, i| band(surface::offset(cx, i.band(1), 1.7)?)),
    ("marching_cubes", |cx, i| {
        let ((grids, values), options) = (i.field(), IsoOptions::default().with_crossings());
        let found = surface::marching_cubes(cx, grids, values, options)?;
        let crossings = found.crossings.expect("they were asked for");
        let backward = surface::marching_cubes_backward(cx, &crossings, values, &found.vertices)?;
        Outputs::exact(found.triangles)?.and_rounded(found.vertices)?.and_rounded(backward)
    }),
    ("band_rays", |cx, i| {
        let (grids, values) = i.field();
        Outputs::rounded(
            surface::cast_rays(cx, grids, values, &i.points, &i.moved, RayOptions::default())?.t,
        )
    }),
    ("normals", |cx, i| {
        let found = bvh::normals(cx, &bvh::build(cx, &i.scan.0)?, Default::default())?;
        Outputs::rounded(found.normals)?.and_rounded(found.variation)
    }),
    ("band_from_points", |cx, i| {
        // Rounding decides which voxels at the band's edge are kept, and those make no triangle.
        let band = surface::band_from_points(cx, &i.scan.0, &i.scan.1, Default::default())?;
        let found = surface::marching_cubes::<[f32; 3], _, _>(
            cx,
            &band.grids,
            &band.distances,
            Default::default(),
        )?;
        Outputs::exact(found.triangles)?.and_rounded(found.vertices)
    }),
    ("fuse_depth", |cx, i| {
        let (mut map, size) = (
            Map::new(cx, Transform::new(0.01, 0.0)?, MapOptions::default())?,
            i.of_points.len().isqrt(),
        );
        let camera = [Camera::new([size as f64, size as f64, 0.3, 0.7], Pose::IDENTITY)];
        map.fuse_depth(
            cx,
            DepthFrames::new(i.of_points.view().slice(..size * size)?, [size; 2], &camera),
        )?;
        fused(cx, &map)
    }),
    ("fuse_scans", |cx, i| {
        let mut map = Map::new(cx, UNIT, MapOptions::default().with_channels(3))?;
        map.fuse_scans(
            cx,
            Scans::new(i.points(), &[Pose::IDENTITY; 3]).with_features(i.on_points()),
        )?;
        fused(cx, &map)
    }),
    ("march_voxels", |cx, i| {
        let met = volume::march_voxels(
            cx,
            &i.grids,
            i.points(),
            &i.moved,
            MarchOptions::default().with_t_max(0.5),
        )?;
        Outputs::exact(met.offsets)?.and_exact(met.rows)?.and_rounded(met.t)
    }),
    ("composite", |cx, i| {
        let met = volume::march_samples(
            cx,
            &i.grids,
            i.points(),
            &i.moved,
            0.125,
            MarchOptions::default().with_capacity(i.points.len()),
        )?;
        let (densities, options) = (Opacity::Densities(&i.of_points), Default::default());
        let seen = volume::composite(cx, &met, densities, i.on_points(), options)?;
        let upstream = volume::Upstream::default().with_features(i.coordinates());
        let backward =
            volume::composite_backward(cx, &met, densities, i.on_points(), options, upstream)?;
        Outputs::rounded(seen.features)?
            .and_rounded(backward.opacity)?
            .and_rounded(backward.features)
    }),
];

fn fused(cx: &AnyContext, map: &Map<AnyBuffer>) -> Result<Outputs> {
    let fused = map.grid(cx)?;
    [fused.distances, fused.weights, fused.features]
        .into_iter()
        .try_fold(Outputs::grids(fused.grids)?, Outputs::and_exact)
}

pub fn strided_map(cx: &AnyContext, i: &Inputs) -> Result<network::KernelMap<AnyBuffer>> {
    let geometry = ConvGeometry::new(3, 2);
    let coarse = topology::conv_grid_with(cx, &i.grids, geometry)?;
    network::kernel_map(cx, &i.grids, &coarse, geometry)
}

/// A strided layer and its gradients.
fn conv(cx: &AnyContext, i: &Inputs, groups: usize) -> Result<Outputs> {
    let map = strided_map(cx, i)?;
    let weight = i.of_taps.view().slice(..i.of_taps.len() / groups)?;
    let (features, filter) = (i.in_channels(), Filter::new(weight, CHANNELS));
    let options = ConvOptions::default().with_groups(groups).with_bias(weight.slice(..CHANNELS)?);
    let down = network::conv(cx, &map, features, filter, options)?;
    let back = options.with_direction(Direction::Transposed);
    let up = network::conv(cx, &map, Features::new(&down, CHANNELS), filter, back)?;
    let backward =
        network::conv_backward(cx, &map, features, filter, options, &down, Default::default())?;
    let gradients = [backward.features, backward.weight, backward.bias].into_iter().flatten();
    gradients.chain([up]).try_fold(Outputs::rounded(down)?, Outputs::and_rounded)
}

fn pool(cx: &AnyContext, i: &Inputs, reduction: Reduction) -> Result<Outputs> {
    let pooled = topology::pool(cx, &i.grids, i.points(), i.on_points(), reduction)?;
    let backward = topology::pool_backward(cx, &pooled.pooling, &pooled.values)?;
    Outputs::rounded(pooled.values)?.and_rounded(backward)
}

fn fixed(cx: &AnyContext, i: &Inputs) -> Result<FixedBatch<AnyBuffer>> {
    let mut grids = FixedBatch::new(cx, i.grids.transforms(), Capacity::of(&i.grids))?;
    grids.rebuild_from_points(cx, i.points())?;
    Ok(grids)
}

fn band(band: Band<AnyBuffer>) -> Result<Outputs> {
    Outputs::grids(band.grids)?.and_rounded(band.distances)
}

fn fps(cx: &AnyContext, i: &Inputs, count: usize, mode: FpsMode) -> Result<Outputs> {
    let sampled = bvh::fps(cx, i.points(), count, FpsOptions::default().with_mode(mode))?;
    Outputs::exact(sampled.indices)?.and_exact(sampled.anchor_counts)
}
