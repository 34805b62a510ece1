//! Small files of the binary formats.

use std::io::Cursor;

use serde_json::{Value, json};

use crate::singles;

pub(crate) fn npy(descr: &str, is_fortran: bool, shape: &str, body: &[u8]) -> Vec<u8> {
    let order = if is_fortran { "True" } else { "False" };
    let header = format!("{{'descr': {descr}, 'fortran_order': {order}, 'shape': {shape}, }}\n");
    [b"\x93NUMPY\x01\0", &(header.len() as u16).to_le_bytes()[..], header.as_bytes(), body].concat()
}

/// Point `i` is at `(500000 + i / 100, 5400000, -i / 100)`, and of the class `i % 7`.
pub(crate) fn las(format: u8, count: usize, is_compressed: bool) -> Vec<u8> {
    let mut format = las::point::Format::new(format).unwrap();
    format.extra_bytes = 2;
    let mut builder = las::Builder::from((1, 4));
    builder.point_format = las::point::Format { is_compressed, ..format };
    let [x, y, z] = [5e5, 54e5, 0.0].map(|offset| las::Transform { scale: 0.01, offset });
    builder.transforms = las::Vector { x, y, z };
    let mut writer =
        las::Writer::new(Cursor::new(Vec::new()), builder.into_header().unwrap()).unwrap();
    for i in 0..count {
        let point = las::Point {
            x: 5e5 + i as f64 / 100.0,
            y: 54e5,
            z: i as f64 / -100.0,
            intensity: 9,
            classification: las::point::Classification::new((i % 7) as u8).unwrap(),
            gps_time: format.has_gps_time.then_some(i as f64),
            color: format.has_color.then_some(las::Color::new(65_535, 0, 13_107)),
            nir: format.has_nir.then_some(1),
            extra_bytes: vec![1, 2],
            ..Default::default()
        };
        writer.write_point(point).unwrap();
    }
    writer.into_inner().unwrap().into_inner()
}

pub(crate) fn pcd(points: &str, storage: &str, body: &[u8]) -> Vec<u8> {
    let header = format!(
        "# .PCD v0.7\nVERSION 0.7\nFIELDS x y z _ rgb bins\nSIZE 4 4 4 1 4 1\nTYPE F F F U F U\n\
         COUNT 1 1 1 1 1 2\nWIDTH {points}\nHEIGHT 1\nPOINTS {points}\nDATA {storage}\n"
    );
    [header.as_bytes(), body].concat()
}

/// The fields of two points of [`pcd`].
fn pcd_fields() -> [[Vec<u8>; 6]; 2] {
    [([1.0, 2.0, 3.0], [0, 0, 255, 0], [7, 8]), ([4.5, 5.0, 6.0], [51, 0, 0, 0], [9, 10])].map(
        |([x, y, z], color, bins)| {
            [singles(&[x]), singles(&[y]), singles(&[z]), vec![0], color.into(), bins.into()]
        },
    )
}

pub(crate) fn binary_pcd(points: &str) -> Vec<u8> {
    pcd(points, "binary", &pcd_fields().as_flattened().concat())
}

pub(crate) fn compressed_pcd(points: &str) -> Vec<u8> {
    let [first, second] = pcd_fields();
    let plain = Vec::from_iter(first.into_iter().zip(second).flat_map(|(a, b)| [a, b].concat()));
    let mut packed = vec![0; 100];
    let len = lzf_rust::compress(&plain, &mut packed).unwrap();
    let sizes = [len, plain.len()].map(|size| (size as u32).to_le_bytes());
    pcd(points, "binary_compressed", &[sizes.as_flattened(), &packed[..len]].concat())
}

pub(crate) fn binary_stl(stated: u32, facets: usize) -> Vec<u8> {
    let facet = singles(&[0.0, 0.0, 1.0, 0.0, 0.0, 0.0, 1.0, 0.0, 0.0, 0.0, 2.0, 3.0]);
    let facets = [&facet[..], &[0; 2]].concat().repeat(facets);
    [format!("{:80}", "solid part").as_bytes(), &stated.to_le_bytes(), &facets].concat()
}

/// One mesh of a unit square in a strip, with normals along z. `edit` may change its document.
pub(crate) fn glb(edit: impl FnOnce(&mut Value)) -> Vec<u8> {
    let corners = [[0.0, 0.0], [1.0, 0.0], [0.0, 1.0], [1.0, 1.0]];
    let binary = singles(corners.map(|[x, y]| [x, y, 0.0, 0.0, 0.0, 1.0]).as_flattened());
    let accessor = |at: usize| json!({"bufferView": 0, "byteOffset": at, "count": 4, "componentType": 5126, "type": "VEC3"});
    let mut root = json!({
        "asset": {"version": "2.0"},
        "scenes": [{"nodes": [0]}],
        "nodes": [{"mesh": 0}],
        "meshes": [{"primitives": [{"attributes": {"POSITION": 0, "NORMAL": 1}, "mode": 5}]}],
        "accessors": [accessor(0), accessor(12)],
        "bufferViews": [{"buffer": 0, "byteLength": binary.len(), "byteStride": 24}],
        "buffers": [{"byteLength": binary.len()}],
        "textures": "what is not used does not matter",
    });
    edit(&mut root);
    let mut text = root.to_string().into_bytes();
    text.resize(text.len().next_multiple_of(4), b' ');
    let word = |number: usize| (number as u32).to_le_bytes();
    let chunks = [&word(text.len()), &b"JSON"[..], &text, &word(binary.len()), b"BIN\0", &binary];
    let chunks = chunks.concat();
    [b"glTF", &word(2), &word(12 + chunks.len())[..], &chunks].concat()
}

pub(crate) const TEXTS: [(&str, &str); 6] = [
    ("csv", "x,y,z,label\n0,0,0,a\n1.5,0,0,b\n0,2,3,c\n"),
    ("obj", "v 0 0 0\nv 1.5 0 0\nv 0 2 3\nf 1 2 3\n"),
    ("off", "OFF\n3 1 0\n0 0 0\n1.5 0 0\n0 2 3\n3 0 1 2\n"),
    ("pcd", "VERSION 0.7\nFIELDS x y z\nPOINTS 3\nDATA ascii\n0 0 0\n1.5 0 0\n0 2 3\n"),
    (
        "ply",
        "ply\nformat ascii 1.0\nelement vertex 3\nproperty float x\nproperty float y\n\
         property float z\nelement face 1\nproperty list uchar int vertex_indices\nend_header\n\
         0 0 0\n1.5 0 0\n0 2 3\n3 0 1 2\n",
    ),
    (
        "stl",
        "solid a\nfacet normal 0 0 1\nouter loop\nvertex 0 0 0\nvertex 1.5 0 0\nvertex 0 2 3\n\
         endloop\nendfacet\nendsolid a\n",
    ),
];
