use crate::fps::{Fields, Job, MORTON_BITS, corners};

fn morton_code(point: &[f32], [low, high]: [[f32; 3]; 2]) -> u32 {
    let bits = MORTON_BITS / point.len() as u32;
    let cell = |axis: usize| {
        let [at, low, high] = [point[axis], low[axis], high[axis]].map(f64::from);
        (((at - low) / (high - low) * f64::from(1 << bits)) as u32).min((1 << bits) - 1)
    };
    let cells = [0, 1, 2].map(|axis| if axis < point.len() { cell(axis) } else { 0 });
    let digits = (0..bits).rev().flat_map(|bit| cells[..point.len()].iter().map(move |c| c >> bit));
    digits.fold(0, |code, digit| code << 1 | digit & 1)
}

pub(super) fn list_anchors(job: &Job<'_>, fields: &mut Fields) {
    let width = job.points.dimensions;
    for (rows, anchors) in job.points.offsets.ranges().zip(job.anchors.ranges()) {
        let indices = &fields.indices.host()[anchors.clone()];
        let points = &mut fields.points.host_mut()[width * anchors.start..width * anchors.end];
        for (point, &index) in points.chunks_mut(width).zip(indices) {
            point.copy_from_slice(&job.points.point(rows.start + index as usize)[..width]);
        }

        // The sort moves each anchor's number along in the low half of its key.
        let (order, corners) = (
            &mut fields.coarse_order.host_mut()[anchors],
            corners(rows.map(|row| job.points.point(row))),
        );
        for ((key, point), number) in order.iter_mut().zip(points.chunks(width)).zip(0..) {
            *key = i64::from(morton_code(point, corners)) << 32 | number;
        }
        order.sort_unstable_by_key(|&key| (key >> 32, indices[key as u32 as usize]));
        order.iter_mut().for_each(|key| *key = (*key as u32).into());
    }
}

pub(super) fn count_points(job: &Job<'_>, fields: &mut Fields) {
    let (numbers, distances) = (fields.nearest_anchor.host(), fields.distances.host());
    let (counts, radii) = (fields.anchor_counts.host_mut(), fields.anchor_radius.host_mut());
    for (rows, anchors) in job.points.offsets.ranges().zip(job.anchors.ranges()) {
        for row in rows {
            let anchor = anchors.start + numbers[row] as usize;
            counts[anchor] += 1;
            radii[anchor] = radii[anchor].max(distances[row]);
        }
    }
}

pub(super) fn pack(job: &Job<'_>, fields: &mut Fields) {
    for (rows, anchors) in job.points.offsets.ranges().zip(job.anchors.ranges()) {
        for anchor in anchors.clone() {
            fields.indices.host_mut()[anchor] += rows.start as i64;
            fields.coarse_order.host_mut()[anchor] += anchors.start as i64;
        }
        fields.nearest_anchor.host_mut()[rows]
            .iter_mut()
            .for_each(|it| *it += anchors.start as i32);
    }
}
