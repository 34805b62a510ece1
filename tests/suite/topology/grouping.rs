//! Points by voxel, and the sums that need no atomics.

use cuscratch::Determinism;
use cuscratch::topology::Reduction;

use crate::support::*;
use crate::topology::random_chains::check;

#[apply(backends)]
fn grouping_is_a_stable_sort_by_row(stream: Stream) {
    check(24, (0..3000usize, 1..9i32, 0..1000u64), |(len, radius, seed)| {
        on_poisoned_memory(stream.clone(), |cx| {
            let random = &mut Random(seed);
            let members = [
                random.blob([0; 3], radius, len / 4),
                Voxels::new(),
                random.blob([0; 3], 2, len % 9),
            ];
            let (grids, row_of) = (build(cx, &members)?, row_map(&members));
            let offsets = Offsets::from_counts([len, 2, len / 3])?;
            let voxels = Vec::from_iter((0..offsets.total()).map(|_| random.coord(radius)));
            let points =
                cx.upload(&Vec::from_iter(voxels.iter().map(|at| at.map(|c| c as f32 + 0.4))))?;
            let grouped = topology::group_points(cx, &grids, (&points, &offsets))?;

            let owners =
                offsets.ranges().enumerate().flat_map(|(member, rows)| rows.map(move |_| member));
            let rows = owners.zip(voxels).map(|key| row_of.get(&key).copied().unwrap_or(i64::MAX));
            let mut pairs = Vec::from_iter(rows.zip(0u32..));
            pairs.sort();
            assert_same(&grouped.order.to_vec()?, &Vec::from_iter(pairs.iter().map(|pair| pair.1)));
            let starts = (0..=row_of.len() as i64)
                .map(|row| pairs.partition_point(|pair| pair.0 < row) as u32);
            assert_same(&grouped.offsets.to_vec()?, &Vec::from_iter(starts));
            Ok(())
        })
    });
}

#[apply(backends)]
fn a_point_that_is_not_finite_is_named(stream: Stream) -> Result<()> {
    let cx = Context::new(stream);
    let (grid, points) = (build(&cx, &[[[0; 3]].into()])?, cx.upload(&[[f32::NAN; 3], [0.0; 3]])?);
    assert!(matches!(topology::group_points(&cx, &grid, &points), Err(Error::NonFinite { .. })));
    assert_eq!(
        topology::group_points(&cx.with_value_checks(false), &grid, &points)?.order.to_vec()?,
        [1, 0]
    );
    Ok(())
}

#[apply(backends)]
fn ordered_sums_are_the_bits_of_adding_point_by_point(
    stream: Stream,
    #[values(1, 3, 8)] channels: usize,
) -> Result<()> {
    on_poisoned_memory(stream, |cx| {
        let (cx, random) = (&cx.with_determinism(Determinism::Required), &mut Random(1));
        let members = [random.blob([0; 3], 2, 40)];
        let voxels = Vec::from_iter((0..5000).map(|_| random.coord(2)));
        let (values, row_of) = (random.numbers(5000 * channels), row_map(&members));
        let mut expected = vec![0.0; row_of.len() * channels];
        for (voxel, values) in voxels.iter().zip(values.chunks(channels)) {
            let Some(&row) = row_of.get(&(0, *voxel)) else { continue };
            expected[row as usize * channels..]
                .iter_mut()
                .zip(values)
                .for_each(|(sum, value)| *sum += value);
        }

        // On a voxel's centre, a point gives it all, and its neighbours nothing.
        let (grid, points) = (
            build(cx, &members)?,
            cx.upload(&Vec::from_iter(voxels.iter().map(|at| at.map(f64::from))))?,
        );
        let values = cx.upload(&values)?;
        let features = Features::new(&values, channels);
        assert_same(
            &topology::pool(cx, &grid, &points, features, Reduction::Sum)?.values.to_vec()?,
            &expected,
        );
        assert_same(&topology::splat(cx, &grid, &points, features)?.to_vec()?, &expected);
        Ok(())
    })
}

/// Every operator of the table either gives the same bits twice, or says that it cannot.
#[apply(backends)]
fn determinism_is_kept_or_refused(stream: Stream) -> Result<()> {
    let cx = Context::new(stream);
    let (inputs, mut refused) = (Inputs::new(&cx, 2000, 1)?, Vec::new());
    let [plain, preferred, required] =
        [Determinism::Off, Determinism::Preferred, Determinism::Required]
            .map(|level| cx.with_determinism(level).erase());
    for (name, run) in OPERATORS {
        let first = run(&preferred, &inputs)?.snapshot()?;
        first
            .check_against(&run(&plain, &inputs)?.snapshot()?)
            .map_err(|error| error.context(*name))?;
        match run(&required, &inputs) {
            Err(Error::Nondeterministic { .. }) => refused.push(*name),
            second => assert!(second?.snapshot()?.has_the_bits_of(&first), "{name}"),
        }
    }
    let by_atomics = ["chamfer", "mesh_rays", "closest_points", "marching_cubes"];
    assert_eq!(refused, if cx.device() == Device::Cpu { &[][..] } else { &by_atomics });
    Ok(())
}
