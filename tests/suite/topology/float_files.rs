//! Float grids, active tiles, compression and bare grids.

use std::fs;
use std::io::Write;

use cuscratch::topology::{LoadOptions, SaveOptions};
use flate2::write::ZlibEncoder;

use crate::support::*;

/// In a file of one float grid called `density`, with one node at each level.
const GRID: usize = 16 + 176 + 8;
const ROOT_TILE: usize = GRID + 800;
const UPPER: usize = ROOT_TILE + 32;
const LOWER: usize = UPPER + 270_400;

fn host() -> Context {
    Context::new(Stream::host())
}

fn read(bytes: &[u8]) -> cuscratch::Result<(Vec<Coord>, Vec<f32>)> {
    let loaded = GridBatch::from_bytes_with(&host(), bytes, LoadOptions::default().with_values())?;
    Ok((voxels_of(&loaded.grids).unwrap(), loaded.values.unwrap().to_vec()?))
}

/// The voxel (0, 0, 9), with the value 5.
fn small_file() -> Result<Vec<u8>> {
    let (grid, file) = (build(&host(), &[[[0, 0, 9]].into()])?, tempfile::NamedTempFile::new()?);
    grid.save_values(&file, &[5.0], SaveOptions::default().with_name("density"))?;
    Ok(fs::read(file.path())?)
}

fn put(bytes: &mut [u8], at: usize, value: impl bytemuck::Pod) {
    bytes[at..][..size_of_val(&value)].copy_from_slice(bytemuck::bytes_of(&value));
}

#[apply(backends)]
fn values_are_saved_and_loaded_as_rows(stream: Stream) -> Result<()> {
    let (cx, file) = (Context::new(stream), tempfile::NamedTempFile::new()?);
    let grids = build_at(&cx, &mixed_members(1), &[Transform::new([0.1, 0.2, 0.3], 7.0)?])?;
    let values = Random(1).numbers(grids.voxel_count());
    grids.save_values(&file, &cx.upload(&values)?, SaveOptions::default().with_background(3.0))?;
    let loaded = GridBatch::load_with(&cx, &file, LoadOptions::default().with_values())?;
    assert_same_bytes(&loaded.grids, &grids);
    assert_same(&loaded.values.unwrap().to_vec()?, &values);

    let pairs = Vec::from_iter(values.iter().flat_map(|&value| [-value, value]));
    grids.save_values(&file, &pairs, SaveOptions::default().with_name("wind").with_channels(2))?;
    let second =
        GridBatch::load_with(&cx, &file, LoadOptions::default().with_values().with_name("wind_1"))?;
    assert_same_bytes(&second.grids, &grids);
    assert_same(&second.values.unwrap().to_vec()?, &values);
    assert_eq!(GridBatch::load(&cx, &file)?.names.len(), 2 * grids.len());

    assert_fails(grids.save_values(&file, &pairs, SaveOptions::default()), "`with_channels` is 1");
    assert_fails(
        grids.save_values(&file, &values, SaveOptions::default().with_name("x".repeat(256))),
        "`name`",
    );
    assert_fails(read(&grids.to_bytes()?), "no float grid");
    Ok(())
}

#[test]
fn a_name_has_nanovdbs_hash() -> Result<()> {
    assert_eq!(small_file()?[32..40], 9_184_452_543_000u64.to_le_bytes());
    Ok(())
}

#[test]
fn active_tiles_become_voxels_in_row_order() -> Result<()> {
    let mut file = small_file()?;
    // The leaves before and after the one that is there, and the next lower node.
    put(&mut file, LOWER + 32, 0b101u64);
    put(&mut file, LOWER + 1088, 1f32);
    put(&mut file, LOWER + 1088 + 16, 2f32);
    put(&mut file, UPPER + 32, 0b10u64);
    put(&mut file, UPPER + 8256 + 8, 3f32);
    put(&mut file, GRID + 728, 1025u64 + (1 << 21));
    let (voxels, values) = read(&file)?;
    assert_same(&values, &[vec![1.0; 512], vec![5.0], vec![2.0; 512], vec![3.0; 1 << 21]].concat());
    assert_eq!(
        [0, 512, 513, 1025, voxels.len() - 1].map(|row| voxels[row]),
        [[0; 3], [0, 0, 9], [0, 0, 16], [0, 0, 128], [127, 127, 255]]
    );

    put(&mut file, ROOT_TILE + 8, [0u64, 1]);
    put(&mut file, GRID + 728, 1u64 << 36);
    assert!(matches!(GridBatch::from_bytes(&host(), &file), Err(Error::TooLarge { .. })));
    Ok(())
}

#[test]
fn a_turned_grid_keeps_its_place_in_the_world() -> Result<()> {
    let (cx, mut file) = (host(), small_file()?);
    put(&mut file, GRID + 384, [0.5, 0.0, 0.0, 0.0, 0.0, 2.0, 0.0, -1.0, 0.0f64]);
    put(&mut file, GRID + 528, [1.0, 2.0, 3.0f64]);
    let grid = GridBatch::from_bytes(&cx, &file)?.grids;
    let transform = grid.transforms()[0];
    assert_eq!(
        (transform.voxel_size(), transform.to_world([2, 1, 9])),
        ([0.5, 1.0, 2.0], [2.0, 20.0, 2.0])
    );
    assert_eq!(transform.to_voxel([2.1, 20.9, 2.4]), Some([2, 1, 9]));

    let fine = GridBatch::from_bytes(&cx, &topology::refine(&cx, &grid, 2)?.to_bytes()?)?.grids;
    assert_eq!(fine.transforms()[0].to_world([0, 0, 18]), [0.875, 19.5, 3.25]);
    assert_eq!(topology::lookup(&cx, &grid, &[[0, 0, 9]])?.to_vec()?, [0]);
    assert_fails(topology::lookup_points(&cx, &grid, &[[0.0f32; 3]]), "axes of member 0");
    assert_fails(topology::from_points(&cx, &[[0.0f32; 3]], transform), "axes of member 0");
    let upright = build_at(
        &cx,
        &[Voxels::new()],
        &[Transform::new(transform.voxel_size(), transform.origin())?],
    )?;
    assert_fails(topology::merge(&cx, &[&grid, &upright]), "transforms of member 0 differ");
    put(&mut file, GRID + 384, [1.0f64; 9]);
    assert_fails(read(&file), "it is flat");
    Ok(())
}

#[test]
fn bare_grids_open_under_either_magic() -> Result<()> {
    let file = small_file()?;
    let mut bare = file[GRID..].repeat(2);
    for magic in [b'1', b'0'] {
        bare[7] = magic;
        assert_eq!(read(&bare)?, (vec![[0, 0, 9]; 2], vec![5.0; 2]));
    }
    Ok(())
}

#[test]
fn a_zip_file_is_held_to_its_claims() -> Result<()> {
    let plain = small_file()?;
    let mut encoder = ZlibEncoder::new(Vec::new(), Default::default());
    encoder.write_all(&plain[GRID..])?;
    let packed = encoder.finish()?;
    let mut file = [&plain[..GRID], &(packed.len() as u64).to_le_bytes(), &packed].concat();
    put(&mut file, 14, 1u16);
    put(&mut file, 24, 8 + packed.len() as u64);
    assert_eq!(read(&file)?, read(&plain)?);
    // Warp leaves the chunk's size out of the entry's.
    put(&mut file, 24, packed.len() as u64);
    assert_eq!(read(&file.repeat(2))?, read(&plain.repeat(2))?);

    let with = |at: usize, value: u64| {
        let mut damaged = file.clone();
        put(&mut damaged, at, value);
        read(&damaged)
    };
    assert_fails(with(16, 1 << 40), "over the limit");
    assert_fails(with(16, 1 << 30), "cut short");
    assert_fails(with(16, 1000), "compressed data is damaged");
    assert_fails(with(file.len() - 8, 0), "compressed data is damaged");
    assert_fails(with(GRID, u64::MAX), "cut short");
    assert_fails(GridBatch::from_bytes(&host().with_max_bytes(1000), &file), "limit of 1000");
    put(&mut file, 14, 2u16);
    assert_fails(read(&file), "compressed data is damaged");
    Ok(())
}
