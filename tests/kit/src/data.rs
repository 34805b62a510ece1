//! Reading the third-party files under `CUSCRATCH_DATA`.

use std::path::PathBuf;

pub fn data_file(name: &str) -> PathBuf {
    PathBuf::from(std::env::var_os("CUSCRATCH_DATA").expect("CUSCRATCH_DATA is not set")).join(name)
}

pub fn scan(name: &str) -> Vec<[f32; 3]> {
    read(&format!("clouds/{name}.npy")).0
}

/// Vertices and triangles.
pub fn mesh(name: &str) -> (Vec<[f32; 3]>, Vec<[u32; 3]>) {
    read(&format!("meshes/{name}"))
}

fn read(name: &str) -> (Vec<[f32; 3]>, Vec<[u32; 3]>) {
    let geometry = cuscratch_formats::read(data_file(name)).unwrap();
    (geometry.positions.iter().map(|at| at.map(|c| c as f32)).collect(), geometry.triangles)
}
