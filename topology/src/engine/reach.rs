//! Which output voxels an input voxel can touch. `reach.cuh` is its twin.

use std::array;

use bytemuck::{Pod, Zeroable};
use cuscratch_kernel::device_struct;

use crate::IndexBox;
use crate::tree::{Counts, LEAF_LOG2, LOWER_LOG2, UPPER_LOG2};

device_struct! {
    /// Input `v` touches output `c` if `divisor * c - factor * v` is one of `low`,
    /// `low + spacing`, and so on up to `high`.
    ///
    /// `factor` or `divisor` is 1. Refining, coarsening, dilating and both convolutions are this.
    #[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
    pub(crate) struct Axis {
        pub(crate) factor: i64,
        pub(crate) divisor: i64,
        pub(crate) low: i64,
        pub(crate) high: i64,
        pub(crate) spacing: i64,
    }

    #[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
    pub(crate) struct Reach {
        pub(crate) axes: [Axis; 3],
    }
}

impl Axis {
    pub(crate) const IDENTITY: Self = Self::expand(1, 0, 0);

    /// `v` makes `factor * v + [low, high]`.
    pub(crate) const fn expand(factor: i64, low: i64, high: i64) -> Self {
        Self { factor, divisor: 1, low, high, spacing: 1 }
    }

    /// The number of values from `low` to `high`.
    pub(crate) fn taps(self) -> i64 {
        let span = self.high - self.low;
        1 + if self.spacing > 1 { span / self.spacing } else { span }
    }

    /// The relation read the other way: from outputs to the inputs that touch them.
    pub(crate) const fn inverse(self) -> Self {
        Self {
            factor: self.divisor,
            divisor: self.factor,
            low: -self.high,
            high: -self.low,
            ..self
        }
    }

    /// The first and last output that the inputs `first..=last` touch. Saturates.
    pub(crate) fn image(self, first: i64, last: i64) -> (i64, i64) {
        let first = self.factor.saturating_mul(first).saturating_add(self.low);
        let last = self.factor.saturating_mul(last).saturating_add(self.high);
        match self.divisor {
            1 => (first, last),
            by => (first.saturating_add(by - 1).div_euclid(by), last.div_euclid(by)),
        }
    }

    /// The most cells, 2^`output_log2` wide, that a run of 2^`input_log2` inputs can touch.
    pub(crate) fn span(self, input_log2: u32, output_log2: u32) -> u64 {
        let length = self.factor * ((1 << input_log2) - 1) + self.high - self.low;
        ((length / self.divisor) as u64).div_ceil(1 << output_log2) + 1
    }
}

impl Reach {
    pub(crate) const IDENTITY: Self = Self::uniform(Axis::IDENTITY);

    pub(crate) const fn uniform(axis: Axis) -> Self {
        Self { axes: [axis; 3] }
    }

    /// Everything within `radius` along each axis.
    pub(crate) const fn cube(radius: u32) -> Self {
        Self::uniform(Axis::expand(1, -(radius as i64), radius as i64))
    }

    pub(crate) fn inverse(self) -> Self {
        Self { axes: self.axes.map(Axis::inverse) }
    }

    /// What `voxels` can touch, cut to the range of `i32`, and whether nothing was cut.
    pub(crate) fn image(self, voxels: IndexBox) -> (IndexBox, bool) {
        let ends: [_; 3] =
            array::from_fn(|i| self.axes[i].image(voxels.min[i].into(), voxels.max[i].into()));
        if ends.iter().any(|(first, last)| first > last) {
            return (IndexBox::EMPTY, true);
        }
        let cut = |c: i64| c.clamp(i32::MIN.into(), i32::MAX.into()) as i32;
        let image = IndexBox::new(ends.map(|ends| cut(ends.0)), ends.map(|ends| cut(ends.1)));
        (image, ends.iter().all(|&(first, last)| [first, last].iter().all(|&c| c == cut(c).into())))
    }

    /// [`Axis::span`] in all three dimensions. Saturates.
    pub(crate) fn span(self, input_log2: u32, output_log2: u32) -> u64 {
        self.axes.iter().fold(1, |all, axis| all.saturating_mul(axis.span(input_log2, output_log2)))
    }

    /// From the counts of some grids to the most lower nodes that they can touch. Saturates.
    pub(crate) fn most_lowers(self) -> impl Fn(Counts) -> u64 {
        const WIDTH_LOG2: u32 = LEAF_LOG2 + LOWER_LOG2;
        let [per_leaf, per_lower] = [LEAF_LOG2, WIDTH_LOG2].map(|of| self.span(of, WIDTH_LOG2));
        move |counts| {
            let by_leaves = per_leaf.saturating_mul(counts.leaves);
            by_leaves.min(per_lower.saturating_mul(counts.lowers.into()))
        }
    }

    /// Whether one voxel reaches so far that a leaf's box says little about what the leaf touches.
    pub(crate) fn marks_by_voxel(self) -> bool {
        self.axes.iter().any(|axis| axis.factor >= 1 << LEAF_LOG2)
    }

    /// A lower bound on what `voxels` voxels make, if each makes all that it reaches.
    pub(crate) fn least_result(self, voxels: u64) -> Counts {
        // This runs for each member, and most axes need no division.
        let widths = self.axes.map(|axis| match (axis.divisor, axis.spacing) {
            (1, _) => axis.taps() as u64,
            (_, 1) => (axis.taps() / axis.divisor) as u64,
            // Spaced taps can all fall between the outputs.
            _ => 0,
        });
        let of_one_voxel = |log2: u32| {
            widths.iter().fold(voxels.min(1), |all, w| all.saturating_mul(w.div_ceil(1 << log2)))
        };
        let unshared = self.axes.iter().fold(voxels, |all, axis| match axis.divisor {
            1 if axis.spacing > 1 => all,
            1 => all.saturating_mul(axis.factor.min(axis.taps()) as u64),
            _ => 0,
        });
        let nodes = |log2: u32| of_one_voxel(log2).max(unshared >> (3 * log2));
        let narrow = |count: u64| count.min(u32::MAX.into()) as u32;
        Counts {
            voxels: nodes(0),
            leaves: nodes(LEAF_LOG2),
            lowers: narrow(nodes(LEAF_LOG2 + LOWER_LOG2)),
            uppers: narrow(nodes(LEAF_LOG2 + LOWER_LOG2 + UPPER_LOG2)),
        }
    }
}
