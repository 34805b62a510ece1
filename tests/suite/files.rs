//! Saving and loading, of whole files and of damaged ones.

use std::fs;

use crate::support::*;

/// In a grid with one node at each level.
const ROOT_TILE: usize = 832;
const UPPER: usize = ROOT_TILE + 32;
const LOWER: usize = UPPER + 270_400;
const LEAF: usize = LOWER + 33_856;

fn host() -> Context {
    Context::new(Stream::host())
}

fn small() -> GridBatch {
    topology::from_ijk(&host(), &[[1, 2, 3], [1, 2, 9]], Transform::IDENTITY).unwrap()
}

#[apply(backends)]
fn a_saved_batch_loads_whole(stream: Stream) -> Result<()> {
    let (cx, folder) = (Context::new(stream), tempfile::tempdir()?);
    let transforms =
        [0.1, 0.3, 7.0, 1e-9].map(|size| Transform::new([size, 2.0, 3.0], -1.0 / size).unwrap());
    let path = folder.path().join("batch.nvdb");
    for grids in [build_at(&cx, &mixed_members(1), &transforms)?, build(&cx, &[])?] {
        grids.save(&path)?;
        let loaded = GridBatch::load(&cx, &path)?;
        assert_same_bytes(&loaded, &grids);
        assert!(loaded.members().eq(grids.members()));
    }
    assert_eq!(fs::read_dir(&folder)?.count(), 1);
    Ok(())
}

#[test]
fn a_file_cut_anywhere_is_an_error_that_names_it() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("cut.nvdb");
    small().save(&path)?;
    let whole = fs::read(&path)?;
    for len in (0..1200).step_by(7).chain([LOWER, LEAF, whole.len() - 1]) {
        fs::write(&path, &whole[..len])?;
        let error = GridBatch::load(&host(), &path).unwrap_err();
        assert!(
            matches!(error, Error::Format { .. }) && error.to_string().contains("cut.nvdb"),
            "{len}: {error}"
        );
    }
    assert!(matches!(GridBatch::load(&host(), folder.path().join("none")), Err(Error::Io { .. })));
    Ok(())
}

#[rstest]
#[case::magic(0, 7, "not a NanoVDB file")]
#[case::version(16, 33 << 21, "version 33")]
#[case::size(32, i64::MAX, "its size")]
#[case::matrix(392, -1, "voxel_size")]
#[case::voxel_size(384, 0, "voxel_size")]
#[case::value_type(636, 99, "type, 99, is unknown")]
#[case::root_offset(696, 1 << 40, "root does not follow")]
#[case::voxel_count(728, 3, "claims 3 voxels")]
#[case::tile_count(760, u32::MAX.into(), "cut short")]
#[case::upper_offset(ROOT_TILE + 8, 1 << 40, "leads out of it")]
#[case::lower_offset(UPPER + 8256, -1_000_000, "leads out of it")]
#[case::leaf_offset(LOWER + 1088, i64::MAX, "leads out of it")]
#[case::active_tile(LOWER + 32, 1 << 20, "active tiles")]
#[case::leaf_origin(LEAF, 64, "hangs under")]
#[case::leaf_index(LEAF + 80, 1 << 40, "do not follow on")]
fn damage_is_named(#[case] at: usize, #[case] value: i64, #[case] message: &str) -> Result<()> {
    let mut bytes = small().to_bytes()?;
    bytes[at..at + 8].copy_from_slice(&value.to_le_bytes());
    assert_fails(GridBatch::from_bytes(&host(), &bytes), message);
    Ok(())
}

#[test]
fn random_damage_is_an_error_or_a_sound_grid() -> Result<()> {
    let (whole, mut random) = (small().to_bytes()?, Random(1));
    let live = [
        0..UPPER + 40,
        UPPER + 4128..UPPER + 4140,
        UPPER + 8256..UPPER + 8264,
        LOWER..LOWER + 1110,
        LEAF..whole.len(),
    ];
    let mut refused = 0;
    for _ in 0..1500 {
        let mut bytes = whole.clone();
        for _ in 0..=random.next() % 3 {
            let part = &live[random.next() as usize % live.len()];
            bytes[part.start + random.next() as usize % part.len()] = random.next() as u8;
        }
        match GridBatch::from_bytes(&host(), &bytes) {
            Ok(grid) => assert_holds(&grid, &[voxels_of(&grid)?.into_iter().collect()]),
            Err(Error::Format { .. }) => refused += 1,
            Err(other) => return Err(other.into()),
        }
    }
    assert!(refused > 500);
    Ok(())
}

#[test]
fn a_failed_write_leaves_the_old_file() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("kept.nvdb");
    fs::write(&path, "old")?;
    let failed = topology::internal::write_whole(&path, |file| {
        file.write_all(&[0; 1 << 16]).and(Err(std::io::Error::other("disk full")))
    });
    assert_fails(failed, "kept.nvdb: disk full");
    assert_eq!((fs::read_to_string(&path)?, fs::read_dir(&folder)?.count()), ("old".into(), 1));
    assert_fails(small().save(folder.path().join("no/such/folder.nvdb")), "folder.nvdb");
    Ok(())
}
