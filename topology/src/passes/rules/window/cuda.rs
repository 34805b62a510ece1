use cuscratch_kernel::internal::Variants;

use crate::engine::cuda::{Kernels, source};
use crate::engine::{Axis, Reach};
use crate::tree::{LEAF_LOG2, LOWER_LOG2};

/// Along an axis, the most input leaves that `window.cu` takes for an output leaf, and the most
/// lower nodes for a lower node.
const MOST_LEAVES: u32 = 6;
const MOST_LOWERS: u32 = 7;

/// The most common windows have faster rules than the general one.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    Double,
    Halve,
    /// With a bit for each axis that has a padding of 0, not 1.
    HalveOverlapping {
        unpadded: u32,
    },
    Any {
        is_spaced: bool,
        is_wide: bool,
    },
}

impl Kind {
    const DOUBLE: Reach = Reach::uniform(Axis::expand(2, 0, 1));
    const PADDED: Axis = Axis::expand(2, -1, 1);
    const UNPADDED: Axis = Axis::expand(2, 0, 2);

    pub(super) fn of(reach: Reach) -> Self {
        match (reach, reach.inverse()) {
            (Self::DOUBLE, _) => Self::Double,
            (_, Self::DOUBLE) => Self::Halve,
            (_, Reach { axes })
                if axes.iter().all(|it| matches!(*it, Self::PADDED | Self::UNPADDED)) =>
            {
                let bit = |axis: usize| u32::from(axes[axis] == Self::UNPADDED) << axis;
                Self::HalveOverlapping { unpadded: (0..3).map(bit).sum() }
            }
            (_, Reach { axes }) => {
                let exceeds =
                    |log2, most: u32| axes.iter().any(|a| a.span(log2, log2) > most.into());
                Self::Any {
                    is_spaced: axes.iter().any(|axis| axis.spacing > 1),
                    is_wide: exceeds(LEAF_LOG2, MOST_LEAVES)
                        || exceeds(LEAF_LOG2 + LOWER_LOG2, MOST_LOWERS),
                }
            }
        }
    }
}

pub(super) static WINDOW: Variants<Kind, Kernels> = Variants::new("window", |kind| {
    let after = |header: &str, name, rule| source(name, &[header, "#line 1\n", rule].concat());
    let (halving, relation) = (include_str!("halve.cuh"), include_str!("relation.cuh"));
    match kind {
        Kind::Double => source("double.cu", include_str!("double.cu")),
        Kind::Halve => after(halving, "halve.cu", include_str!("halve.cu")),
        Kind::HalveOverlapping { unpadded } => {
            after(halving, "halve_overlapping.cu", include_str!("halve_overlapping.cu"))
                .constant("UNPADDED", unpadded)
        }
        Kind::Any { is_spaced, is_wide } => match is_wide {
            true => after(relation, "wide.cu", include_str!("wide.cu")),
            false => after(relation, "window.cu", include_str!("window.cu"))
                .constant("MOST_LEAVES", MOST_LEAVES)
                .constant("MOST_LOWERS", MOST_LOWERS),
        }
        .constant("IS_SPACED", u32::from(is_spaced)),
    }
});

#[test]
#[ignore = "needs NVRTC"]
fn nvrtc_compiles_window() {
    let general = [(false, false), (true, false), (false, true), (true, true)]
        .map(|(is_spaced, is_wide)| Kind::Any { is_spaced, is_wide });
    WINDOW.assert_compile(general.into_iter().chain([
        Kind::Double,
        Kind::Halve,
        Kind::HalveOverlapping { unpadded: 0b101 },
    ]));
}
