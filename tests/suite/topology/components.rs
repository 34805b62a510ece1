//! Connected components against a flood over a set of coordinates.

use std::collections::HashMap;

use crate::support::*;

fn flooded(members: &[Voxels], neighbors: Neighbors) -> (Vec<i64>, Offsets) {
    let (mut labels, mut starts) = (Vec::new(), vec![0]);
    for member in members {
        let (mut found, mut next) = (HashMap::new(), starts[starts.len() - 1]);
        for first in oracle::rows(std::slice::from_ref(member)) {
            let is_new = !found.contains_key(&first);
            let mut open = vec![first];
            while let Some(voxel) = open.pop().filter(|_| is_new) {
                if member.contains(&voxel) && found.insert(voxel, next).is_none() {
                    let around = neighbors
                        .offsets()
                        .map(|step| [0, 1, 2].map(|i| voxel[i].saturating_add(step[i])));
                    open.extend(around);
                }
            }
            next += usize::from(is_new);
            labels.push(found[&first] as i64);
        }
        starts.push(next);
    }
    (labels, Offsets::new(starts).unwrap())
}

#[apply(backends)]
fn components_are_those_of_a_flood(
    stream: Stream,
    #[values(Neighbors::Face, Neighbors::Edge, Neighbors::Vertex)] neighbors: Neighbors,
) -> Result<()> {
    on_poisoned_memory(stream, |cx| {
        let mut members = mixed_members(4);
        // A long line, a solid, and the two ends of the range.
        members.push((-3000..3000).map(|x| [x, 7, -1]).collect());
        members.push(IndexBox::new([-20; 3], [20; 3]).iter().collect());
        members.push([[i32::MIN, 0, 0], [i32::MAX, 0, 0]].into());
        for members in [&members[..], &[]] {
            let found = topology::components(cx, &build(cx, members)?, neighbors)?;
            let (labels, offsets) = flooded(members, neighbors);
            assert_eq!(found.offsets, offsets);
            assert_same(&found.labels.to_vec()?, &labels);
        }
        Ok(())
    })
}
