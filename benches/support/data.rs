//! Reading the third-party files under `CUSCRATCH_DATA`. The test suite shares this.

use std::fs::{self, File};
use std::path::PathBuf;

pub(crate) fn data_file(name: &str) -> PathBuf {
    PathBuf::from(std::env::var_os("CUSCRATCH_DATA").expect("CUSCRATCH_DATA is not set")).join(name)
}

pub(crate) fn read_npy<T: npyz::Deserialize + bytemuck::Pod>(bytes: &[u8]) -> Vec<[T; 3]> {
    bytemuck::cast_slice(&npyz::NpyFile::new(bytes).unwrap().into_vec::<T>().unwrap()).to_vec()
}

pub(crate) fn scan(name: &str) -> Vec<[f32; 3]> {
    read_npy(&fs::read(data_file(&format!("clouds/{name}.npy"))).unwrap())
}

/// Vertices and triangles.
pub(crate) fn mesh(name: &str) -> (Vec<[f32; 3]>, Vec<[u32; 3]>) {
    let path = data_file(&format!("meshes/{name}"));
    if name.ends_with(".STL") {
        let mesh = stl_io::read_stl(&mut File::open(path).unwrap()).unwrap();
        let triangles = mesh.faces.iter().map(|face| face.vertices.map(|index| index as u32));
        return (mesh.vertices.iter().map(|vertex| vertex.0).collect(), triangles.collect());
    }
    let options = tobj::LoadOptions { triangulate: true, ..Default::default() };
    let (mut vertices, mut triangles) = (Vec::new(), Vec::new());
    for tobj::Model { mesh, .. } in tobj::load_obj(path, &options).unwrap().0 {
        let first = vertices.len() as u32;
        triangles
            .extend(mesh.indices.as_chunks().0.iter().map(|t: &[u32; 3]| t.map(|i| first + i)));
        vertices
            .extend(mesh.positions.as_chunks().0.iter().map(|v: &[f64; 3]| v.map(|c| c as f32)));
    }
    (vertices, triangles)
}
