use cuscratch_kernel::internal::Variants;

use crate::engine::cuda::{Kernels, source};
use crate::engine::{Axis, Reach};

/// The most common windows have faster rules than the general one.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    Double,
    Halve,
    HalveOverlapping,
    Any { is_spaced: bool },
}

impl Kind {
    const DOUBLE: Reach = Reach::uniform(Axis::expand(2, 0, 1));
    const DOUBLE_OVERLAPPING: Reach = Reach::uniform(Axis::expand(2, -1, 1));

    pub(super) fn of(reach: Reach) -> Self {
        match (reach, reach.inverse()) {
            (Self::DOUBLE, _) => Self::Double,
            (_, Self::DOUBLE) => Self::Halve,
            (_, Self::DOUBLE_OVERLAPPING) => Self::HalveOverlapping,
            _ => Self::Any { is_spaced: reach.axes.iter().any(|axis| axis.spacing > 1) },
        }
    }
}

pub(super) static WINDOW: Variants<Kind, Kernels> = Variants::new("window", |kind| {
    let halving =
        |name, rule| source(name, &[include_str!("halve.cuh"), "#line 1\n", rule].concat());
    match kind {
        Kind::Double => source("double.cu", include_str!("double.cu")),
        Kind::Halve => halving("halve.cu", include_str!("halve.cu")),
        Kind::HalveOverlapping => {
            halving("halve_overlapping.cu", include_str!("halve_overlapping.cu"))
        }
        Kind::Any { is_spaced } => source("window.cu", include_str!("window.cu"))
            .constant("IS_SPACED", u32::from(is_spaced)),
    }
});

#[test]
#[ignore = "needs NVRTC"]
fn nvrtc_compiles_window() {
    let general = [false, true].map(|is_spaced| Kind::Any { is_spaced });
    WINDOW.assert_compile(general.into_iter().chain([
        Kind::Double,
        Kind::Halve,
        Kind::HalveOverlapping,
    ]));
}
