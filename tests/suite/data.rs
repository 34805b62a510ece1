//! Real scans, from `CUSCRATCH_DATA`.

use std::fs;

use crate::support::*;

/// Each with a voxel size that suits it.
const SCANS: [(&str, f64); 3] =
    [("lidar_nuscenes", 0.2), ("indoor_room_scan1", 0.04), ("object_igea", 0.0005)];

pub(crate) fn scan(name: &str) -> Vec<[f32; 3]> {
    read_npy(&fs::read(data_file(&format!("clouds/{name}.npy"))).unwrap())
}

fn is_kept([i, j, k]: Coord) -> bool {
    (i + j + k) % 3 != 0
}

/// The saved file, after voxelizing, dilating, a pyramid down and up, pruning and merging.
fn pipeline<B: ScratchBuffer<Pool: Default>>(stream: &Stream) -> Result<Vec<u8>> {
    let cx = Context::new(stream.clone()).with_scratch::<B>().with_output::<B>();
    let scans = SCANS.map(|(name, _)| scan(name));
    let offsets = Offsets::from_counts(scans.iter().map(Vec::len))?;
    let transforms = SCANS.map(|(_, size)| Transform::new(size, 0.0).unwrap());
    let grids = topology::from_points(&cx, (&cx.upload(&scans.concat())?, &offsets), transforms)?;

    let wide = topology::dilate(&cx, &grids, Neighbors::Vertex)?;
    let down = topology::chain(&cx, &wide, &[Pass::conv(3, 2); 2])?;
    let up = topology::chain(&cx, &down, &[Pass::conv_transpose(3, 2); 2])?;
    let keep = Vec::from_iter(voxels_of(&up)?.into_iter().map(|voxel| u8::from(is_kept(voxel))));
    let pruned = topology::prune(&cx, &up, &cx.upload(&keep)?)?;

    let file = tempfile::NamedTempFile::new()?;
    topology::merge(&cx, &[&pruned, &grids])?.save(file.path())?;
    Ok(fs::read(file.path())?)
}

#[rstest]
#[case::cpu(Stream::host())]
#[case::gpu(gpu())]
#[ignore = "needs CUSCRATCH_DATA"]
fn scans_give_the_same_file_under_every_allocator(#[case] stream: Stream) -> Result<()> {
    let expected = pipeline::<DeviceBuffer>(&Stream::host())?;
    assert_same(&pipeline::<DeviceBuffer>(&stream)?, &expected);
    assert_same(&pipeline::<UnifiedBuffer>(&stream)?, &expected);
    #[cfg(feature = "torch")]
    assert_same(&pipeline::<TorchBuffer>(&stream)?, &expected);
    Ok(())
}

#[test]
#[ignore = "needs CUSCRATCH_DATA"]
fn scans_match_the_oracle() -> Result<()> {
    let expected = SCANS.map(|(name, size)| {
        let voxel_of = |point: [f32; 3]| point.map(|c| (f64::from(c) / size + 0.5).floor() as i32);
        let voxels: Voxels = scan(name).into_iter().map(voxel_of).collect();
        let wide = oracle::dilate(&voxels, Neighbors::Vertex, 1);
        let down = (0..2).fold(wide, |v, _| oracle::conv(&v, [3; 3], [2; 3]));
        let up = (0..2).fold(down, |v, _| oracle::conv_transpose(&v, [3; 3], [2; 3]));
        up.into_iter().filter(|&voxel| is_kept(voxel)).chain(voxels).collect()
    });
    let file = tempfile::NamedTempFile::new()?;
    fs::write(&file, pipeline::<DeviceBuffer>(&Stream::host())?)?;
    assert_holds(&*GridBatch::load(&Context::new(Stream::host()), file.path())?, &expected);
    Ok(())
}
