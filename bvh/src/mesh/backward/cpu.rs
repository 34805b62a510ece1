use glam::Vec3;

use super::{Gradients, Touching};
use crate::mesh::probes::{Probes, load_row, store_row};
use crate::mesh::spot::Spot;
use crate::mesh::tree::flux_of;

pub(super) fn backward(probes: &Probes<'_>, touching: &Touching<'_>, gradients: &mut Gradients) {
    let (tree, are_rays) = (probes.tree, probes.directions.is_some());
    let own = |row: usize| tree.dimensions * row..tree.dimensions * (row + 1);
    for (row, &face) in touching.faces.host().iter().enumerate() {
        let Some(probe) = probes.get(row) else { continue };
        let ends = &tree.face_offsets.as_slice()[probe.member..];
        let Some(rows) = tree.corners.host()[ends[0]..ends[1]].get(face as usize) else { continue };
        let corners = rows.map(|row| Vec3::from(tree.vertices.host()[row as usize]));
        let (weights, reach) =
            (load_row(&touching.barycentric.host()[own(row)]), touching.lengths.host()[row]);
        let way = match are_rays {
            true => flux_of(corners, tree.dimensions),
            false => Spot::nearest(corners.map(|at| at.as_dvec3()), probe.point.as_dvec3())
                .rest
                .as_vec3(),
        };
        let rate = if are_rays { -way.dot(probe.direction) } else { way.length().copysign(reach) };
        let gradient =
            if rate == 0.0 { Vec3::ZERO } else { way * (touching.upstream.host()[row] / rate) };
        store_row(&mut gradients.probes.host_mut()[own(row)], gradient);
        if are_rays {
            store_row(&mut gradients.directions.host_mut()[own(row)], gradient * reach);
        }
        for (&vertex, weight) in rows.iter().zip(weights.to_array()) {
            let sum = &mut gradients.vertices.host_mut()[own(vertex as usize)];
            store_row(sum, load_row(sum) - gradient * weight);
        }
    }
}
