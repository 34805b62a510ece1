use std::ops::Range;

use cuscratch_topology::internal::Sorted;

use super::{Cutting, Runs, Span};

fn span(places: Range<usize>) -> Span {
    [places.start as i32, places.end as i32]
}

pub(super) fn cut(sorted: Option<&Sorted>, cutting: Cutting, runs: &mut Runs) {
    let (order, keys, queries) =
        (runs.order.host_mut(), runs.keys.host_mut(), runs.queries.host_mut());
    for (place, row) in order.iter_mut().enumerate() {
        *row = sorted.map_or(place as i32, |sorted| sorted.order.host()[place] as i32);
    }
    let offsets = runs.grids.host_offsets();
    let padding = (offsets.total()..order.len()).map(|place| place..place + 1);
    let mut add = |run: Range<usize>, first_key: usize| {
        keys[run.clone()].fill(span(first_key..run.end));
        queries[run.clone()].fill(span(run.clone()));
        queries[first_key..run.start].iter_mut().for_each(|queries| queries[1] = run.end as i32);
    };
    for member in offsets.ranges() {
        match sorted.filter(|_| cutting.patch == 0) {
            Some(sorted) => {
                let window = |&row: &i32| cutting.windows.of(sorted.voxels.host()[row as usize]);
                let mut start = member.start;
                for run in order[member].chunk_by(|a, b| window(a) == window(b)) {
                    add(start..start + run.len(), start);
                    start += run.len();
                }
            }
            None => {
                let patch = member.len().clamp(1, cutting.patch as usize);
                for start in member.clone().step_by(patch) {
                    let end = member.end.min(start + patch);
                    add(start..end, if cutting.fills_last == 1 { end - patch } else { start });
                }
            }
        }
    }
    padding.for_each(|run| add(run.clone(), run.start));
}
