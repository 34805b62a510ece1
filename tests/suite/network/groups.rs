//! Groups, against masks that are made from the voxels.

use cuscratch::AnyBuffer;
use cuscratch::network::{Grouping, Groups};
use cuscratch::topology::{Curve, PlacedCurve};
use cuscratch_kit::attention::{self, Mask};

use crate::support::*;

fn any_curve(random: &mut Random) -> PlacedCurve {
    let axes = random.pick(&[[0, 1, 2], [1, 0, 2], [2, 0, 1]]);
    let curve = random.pick(&[Curve::Morton, Curve::Hilbert]).with_axes(axes);
    random.pick(&[curve, curve.with_corner(i32::MIN)])
}

/// Any groups of `members`, and their mask.
pub(super) fn any_groups(
    cx: &AnyContext,
    random: &mut Random,
    members: &[Voxels],
) -> Result<(Groups<AnyBuffer>, Mask)> {
    let (grids, voxels) = (build(cx, members)?, Vec::from_iter(voxels_by_row(members)));
    let (grouping, mask) = match random.bits() % 5 {
        0 => (
            Grouping::members(),
            attention::by_labels(&Vec::from_iter(voxels.iter().map(|it| it.0))),
        ),
        1 | 2 => {
            let sides = [0; 3].map(|_| random.pick(&[1, 3, 8, 12, 12, u32::MAX.into()]));
            let shift = [0; 3].map(|_| random.pick(&[0, 4, -7, 1 << 40]));
            (Grouping::windows(sides, shift), attention::windows(&voxels, sides, shift))
        }
        kind => {
            let (curve, size) =
                (any_curve(random), random.pick(&[1, 15, 16, 17, 48, 200, 1 << 40]));
            let order = topology::curve_order(cx, &grids, curve)?.to_vec()?;
            let rows = Vec::from_iter(grids.offsets().ranges().map(|rows| &order[rows]));
            let make = if kind == 3 { Grouping::patches } else { Grouping::full_patches };
            (make(size, curve), attention::patches(&rows, size as usize, kind == 4))
        }
    };
    Ok((network::groups(cx, &grids, grouping)?, mask))
}

#[apply(backends)]
fn each_row_attends_to_its_patch_window_or_member(stream: Stream) -> Result<()> {
    on_poisoned_memory(stream, |cx| {
        let mut random = Random(1);
        let far = &random.blob([0; 3], 4, 60)
            | &[[i32::MIN; 3], [i32::MAX, 7, -3], [i32::MAX - 1, 7, -3]].into();
        let cube = Voxels::from_iter(oracle::cube([-4; 3], [3; 3]));
        for members in [vec![], vec![Voxels::new()], mixed_members(2), vec![cube, far]] {
            for _ in 0..12 {
                let (groups, expected) = any_groups(cx, &mut random, &members)?;
                let (order, mut found) =
                    (groups.order().to_vec()?, vec![Vec::new(); groups.rows()]);
                for (&row, [start, end]) in order.iter().zip(groups.spans().to_vec()?) {
                    found[row as usize] = order[start as usize..end as usize]
                        .iter()
                        .map(|&row| row as usize)
                        .collect();
                    found[row as usize].sort();
                }
                assert_same(&found, &expected);
            }
        }
        Ok(())
    })
}

/// The orders are those of its own codes, at depths of 4, 5 and 6.
#[apply(backends)]
fn curves_with_a_corner_are_point_transformer_v3s(stream: Stream) -> Result<()> {
    let voxels = [
        [0, 0, 3],
        [1, 6, 2],
        [2, 2, 7],
        [3, 9, 0],
        [5, 1, 1],
        [6, 5, 4],
        [7, 0, 6],
        [12, 3, 5],
        [4, 4, 4],
        [9, 14, 2],
    ];
    let swapped = |curve: Curve| curve.with_axes([1, 0, 2]);
    let expected = [
        (Curve::Morton.into(), [[0, 2, 1, 4, 6, 8, 5, 3, 7, 9]; 3]),
        (swapped(Curve::Morton), [[0, 2, 4, 6, 1, 8, 5, 7, 3, 9]; 3]),
        (
            Curve::Hilbert.into(),
            [
                [0, 1, 4, 6, 8, 5, 2, 3, 9, 7],
                [0, 4, 6, 2, 8, 5, 1, 3, 9, 7],
                [0, 2, 1, 8, 5, 6, 4, 7, 9, 3],
            ],
        ),
        (
            swapped(Curve::Hilbert),
            [
                [0, 4, 1, 8, 5, 6, 2, 7, 9, 3],
                [0, 1, 2, 6, 8, 5, 4, 7, 9, 3],
                [0, 2, 6, 4, 8, 5, 1, 3, 9, 7],
            ],
        ),
    ];
    let cx = Context::new(stream);
    for (curve, orders) in expected {
        for (depth, order) in (4..).zip(orders) {
            // The batch's depth comes from another member, or else is given.
            let deepest = [[0, 0, (1 << depth) - 1]].into();
            for (other, curve) in
                [(deepest, curve.with_corner(0)), (Voxels::new(), curve.with_depth(depth))]
            {
                let grids = build(&cx, &[voxels.into(), other])?;
                let (rows, found) =
                    (voxels_of(&grids)?, topology::curve_order(&cx, &grids, curve)?.to_vec()?);
                assert_eq!(
                    Vec::from_iter(found[..10].iter().map(|&row| rows[row as usize])),
                    order.map(|at| voxels[at])
                );
            }
        }
    }
    Ok(())
}

#[apply(backends)]
fn settings_out_of_range_are_named(stream: Stream) -> Result<()> {
    let cx = Context::new(stream);
    let grids = build(&cx, &[[[-1, 0, 0], [8, 0, 0]].into()])?;
    let along = |curve| Grouping::patches(4, curve);
    for (grouping, message) in [
        (Grouping::patches(0, Curve::Morton), "cannot have 0 rows"),
        (Grouping::windows([4, 0, 4], 0), "`sides`"),
        (along(Curve::Morton.with_axes([0, 1, 1])), "no order of 0, 1 and 2"),
        (along(Curve::Morton.with_corner(0).with_depth(33)), "not from 1 to 32"),
        (along(Curve::Hilbert.with_corner(0)), "outside its cube"),
        (along(Curve::Hilbert.with_corner(-1).with_depth(3)), "outside its cube"),
    ] {
        assert_fails(network::groups(&cx, &grids, grouping), message);
    }
    Ok(())
}
