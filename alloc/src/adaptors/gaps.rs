//! The free parts of an arena.

use std::collections::{BTreeMap, BTreeSet};
use std::iter;
use std::ops::Range;

/// Disjoint ranges, no two of which touch.
#[derive(Default)]
pub(crate) struct Gaps {
    /// From each start to its end.
    by_start: BTreeMap<usize, usize>,
    /// Each length and start.
    by_length: BTreeSet<(usize, usize)>,
}

impl Gaps {
    /// Takes the front of the first gap that fits. It looks at one gap of each length, however many
    /// there are.
    pub(crate) fn take(&mut self, length: usize) -> Option<Range<usize>> {
        let shortest_from = |length| self.by_length.range((length, 0)..).next().copied();
        let firsts = iter::successors(shortest_from(length), |gap| shortest_from(gap.0 + 1));
        let (found, start) = firsts.min_by_key(|&(_, start)| start)?;
        self.remove(start..start + found);
        self.insert(start + length..start + found);
        Some(start..start + length)
    }

    /// Adds a range that overlaps no gap.
    pub(crate) fn give(&mut self, Range { mut start, mut end }: Range<usize>) {
        if let Some((&before, _)) =
            self.by_start.range(..start).next_back().filter(|g| *g.1 == start)
        {
            self.remove(before..start);
            start = before;
        }
        if let Some(&after) = self.by_start.get(&end) {
            self.remove(end..after);
            end = after;
        }
        self.insert(start..end);
    }

    fn insert(&mut self, gap: Range<usize>) {
        if !gap.is_empty() {
            self.by_start.insert(gap.start, gap.end);
            self.by_length.insert((gap.len(), gap.start));
        }
    }

    fn remove(&mut self, gap: Range<usize>) {
        self.by_start.remove(&gap.start);
        self.by_length.remove(&(gap.len(), gap.start));
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn a_request_takes_the_first_run_of_free_units(
            steps in prop::collection::vec((1..9usize, any::<Option<prop::sample::Index>>()), 0..80)
        ) {
            let (mut gaps, mut is_free, mut taken) = (Gaps::default(), [true; 60], Vec::new());
            gaps.give(0..60);
            for (length, release) in steps {
                let first = is_free.windows(length).position(|run| !run.contains(&false));
                let part = gaps.take(length);
                assert_eq!(part, first.map(|start| start..start + length));
                part.iter().for_each(|part| is_free[part.clone()].fill(false));
                taken.extend(part);
                if let Some(which) = release.filter(|_| !taken.is_empty()) {
                    let part = taken.swap_remove(which.index(taken.len()));
                    is_free[part.clone()].fill(true);
                    gaps.give(part);
                }
            }
        }
    }
}
