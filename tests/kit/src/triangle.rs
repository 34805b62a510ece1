//! The distance to a triangle in f64.

use std::array;

pub type Vector = [f64; 3];

pub fn minus(a: Vector, b: Vector) -> Vector {
    array::from_fn(|i| a[i] - b[i])
}

fn dot(a: Vector, b: Vector) -> f64 {
    (0..3).map(|i| a[i] * b[i]).sum()
}

fn cross(a: Vector, b: Vector) -> Vector {
    [a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]]
}

/// The least squared distance to an edge, or to the plane if the point is over the face.
pub fn squared_distance(point: Vector, corners: [Vector; 3]) -> f64 {
    let edges =
        [0, 1, 2].map(|i| (minus(point, corners[i]), minus(corners[(i + 1) % 3], corners[i])));
    let normal = cross(edges[0].1, edges[1].1);
    let has_area =
        dot(normal, normal) > 1e-22 * dot(edges[0].1, edges[0].1) * dot(edges[1].1, edges[1].1);
    if has_area && edges.iter().all(|&(to_point, edge)| dot(cross(edge, to_point), normal) > 0.0) {
        return dot(edges[0].0, normal).powi(2) / dot(normal, normal);
    }
    let to_edges = edges.map(|(to_point, edge)| {
        let along = (dot(to_point, edge) / dot(edge, edge).max(1e-300)).clamp(0.0, 1.0);
        let offset = minus(to_point, edge.map(|c| c * along));
        dot(offset, offset)
    });
    to_edges.into_iter().fold(f64::MAX, f64::min)
}
