//! One pass over some members of a batch: its inputs, and what can be foreseen of its result.

use std::ops::Range;

use cuscratch_alloc::{AnyContext, Error, Result};

use super::{Backend, Limit, Rule};
use crate::tree::{Census, Counts, LEAF_LOG2, LOWER_LOG2, Leaf, UPPER_LOG2};
use crate::{AnyArray, AnyGrids, IndexBox};

/// Voxels for a pass to read. Its members count from the start of the step's.
pub(crate) enum Input<'a, B: Backend> {
    Trees(&'a AnyGrids, Range<usize>),
    Loose(Loose<B>),
    Boxes(&'a [IndexBox]),
}

/// Leaves with no tree above them, found through their drafts. Each holds its member where a
/// tree's leaf holds its first index.
pub(crate) struct Loose<B: Backend> {
    pub(crate) drafts: B::Drafts,
    pub(crate) leaves: AnyArray<Leaf>,
    pub(crate) censuses: Vec<Census>,
}

pub(crate) struct Step<'a, B: Backend> {
    pub(crate) rule: &'a dyn Rule,
    pub(crate) inputs: Vec<Input<'a, B>>,
    pub(crate) members: Range<usize>,
}

/// A step whose result has been counted.
pub(crate) struct Counted<'a, B: Backend> {
    pub(crate) step: Step<'a, B>,
    pub(crate) drafts: B::Drafts,
    pub(crate) censuses: Vec<Census>,
}

/// Bounds on a step's number of drafts.
#[derive(Default)]
pub(crate) struct Forecast {
    pub(crate) least_drafts: u64,
    pub(crate) most_drafts: u64,
    pub(crate) input_bytes: usize,
}

impl<B: Backend> Input<'_, B> {
    pub(crate) fn census(&self, member: usize) -> Census {
        match self {
            Self::Trees(grids, members) => grids.layout.members[members.start + member].census,
            Self::Loose(loose) => loose.censuses[member],
            Self::Boxes(boxes) => Census::of_box(boxes[member]),
        }
    }
}

impl Census {
    /// Saturates.
    pub(crate) fn of_box(bounds: IndexBox) -> Self {
        if bounds.is_empty() {
            return Self::EMPTY;
        }
        let nodes = |log2| bounds.cells(log2).volume();
        let narrow = |count: u64| count.min(u32::MAX.into()) as u32;
        let counts = Counts {
            voxels: nodes(0),
            leaves: nodes(LEAF_LOG2),
            lowers: narrow(nodes(LEAF_LOG2 + LOWER_LOG2)),
            uppers: narrow(nodes(LEAF_LOG2 + LOWER_LOG2 + UPPER_LOG2)),
        };
        Self { counts, bounds }
    }
}

impl<B: Backend> Step<'_, B> {
    /// Fails if the result is sure to leave the range of coordinates, or not to fit the machine.
    pub(crate) fn forecast(&self, cx: &AnyContext) -> Result<Forecast> {
        let reach = self.rule.reach();
        let most_lowers = reach.most_lowers();
        let (mut forecast, mut least_bytes) = (Forecast::default(), 0usize);
        for (member, name) in self.members.clone().enumerate() {
            let (mut counts, mut bounds, mut largest) = (Counts::default(), IndexBox::EMPTY, 0);
            for census in self.inputs.iter().map(|input| input.census(member)) {
                (counts, bounds) = (counts + census.counts, bounds.union(census.bounds));
                largest = largest.max(census.counts.voxels);
            }
            if counts.voxels == 0 {
                continue;
            }
            let (image, fits) = reach.image(bounds);
            if !fits {
                return Err(Error::out_of_range(format!("the result for member {name}")));
            }
            let most = image.cells(LEAF_LOG2 + LOWER_LOG2).volume().min(most_lowers(counts));
            let least = reach.least_result(largest);
            forecast.most_drafts = forecast.most_drafts.saturating_add(most);
            forecast.least_drafts += u64::from(least.lowers);
            forecast.input_bytes = forecast.input_bytes.saturating_add(counts.grid_bytes());
            least_bytes = least_bytes.saturating_add(least.grid_bytes());
        }
        Limit::of_machine(cx).admit(least_bytes)?;
        Ok(forecast)
    }
}
