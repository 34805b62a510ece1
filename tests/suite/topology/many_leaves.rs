//! Passes over grids with enough leaves and nodes to fill the warps, slices and tables of a GPU.

use crate::support::*;

#[apply(backends)]
fn dilation_crosses_every_face_of_crowded_leaves(stream: Stream) -> Result<()> {
    // About two voxels a leaf, so that some leaves are missing.
    let members = [Random(1).blob([120, -8, 0], 48, 4000)];
    on_poisoned_memory(stream, |cx| {
        let grid = build(cx, &members)?;
        for neighbors in [Neighbors::Face, Neighbors::Edge, Neighbors::Vertex] {
            let expected = each(&members, |voxels| oracle::dilate(voxels, neighbors, 1));
            assert_holds(&topology::dilate(cx, &grid, neighbors)?, &expected);
        }
        Ok(())
    })
}

#[apply(backends)]
fn windows_are_exact_on_both_sides_of_the_widest_table(
    stream: Stream,
    #[values(0, 1, 2)] axis: usize,
) -> Result<()> {
    fn along<T: Copy>(axis: usize, value: T, others: T) -> [T; 3] {
        std::array::from_fn(|i| if i == axis { value } else { others })
    }
    let random = &mut Random(2);
    let mut in_rod = |_| oracle::add(random.coord(3), along(axis, random.coord(900)[0], 0));
    let members = [Voxels::from_iter((0..300).map(&mut in_rod))];
    on_poisoned_memory(stream, |cx| {
        let grid = build(cx, &members)?;
        for (kernel, stride) in [(1, 5), (5, 5), (6, 5), (7, 5), (1, 6), (6, 6), (19, 3), (21, 3)] {
            let (kernel, stride) = (along(axis, kernel, 2), along(axis, stride, 1));
            let expected = each(&members, |voxels| oracle::conv(voxels, kernel, stride));
            assert_holds(&topology::conv_grid(cx, &grid, kernel, stride)?, &expected);
        }
        for width in [33, 34, 35] {
            let (low, high) = (along(axis, -13, 0), along(axis, width - 14, 0));
            let expected = each(&members, |voxels| oracle::box_dilate(voxels, low, high));
            assert_holds(&topology::box_dilate(cx, &grid, low, high)?, &expected);
        }
        Ok(())
    })
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_any_number_of_slices_gives_the_cpus_bytes() -> Result<()> {
    let (host, random) = (Context::new(Stream::host()), &mut Random(3));
    let passes = [Pass::dilate(Neighbors::Edge), Pass::conv(3, 1), Pass::coarsen(3)];
    // Each member has 8 lower nodes.
    for len in [1, 3, 6, 12, 24, 48] {
        let members = Vec::from_iter((0..len).map(|_| random.blob([0; 3], 100, 1500)));
        let expected = topology::chain(&host, &build(&host, &members)?, &passes)?;
        on_poisoned_memory(gpu(), |cx| {
            let found = topology::chain(cx, &build(cx, &members)?, &passes)?;
            assert_same_bytes(&found, &expected);
            Ok(())
        })?;
    }
    Ok(())
}
