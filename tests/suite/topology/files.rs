//! Saving and loading, of whole files and of damaged ones.

use std::fs;

use cuscratch::topology::LoadOptions;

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
        let loaded = GridBatch::load(&cx, &path)?.grids;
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
#[case::active_tile(LOWER + 32, 1 << 20, "claims 2 voxels")]
#[case::leaf_origin(LEAF, 64, "hangs under")]
#[case::leaf_index(LEAF + 80, 1 << 40, "an index past its 3 values")]
#[case::leaf_counts(LEAF + 88, 1, "miscounts its voxels")]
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
        for _ in 0..=random.bits() % 3 {
            let part = &live[random.bits() as usize % live.len()];
            bytes[part.start + random.bits() as usize % part.len()] = random.bits() as u8;
        }
        match GridBatch::from_bytes(&host(), &bytes) {
            Ok(topology::Loaded { grids, .. }) => {
                assert_holds(&grids, &[voxels_of(&grids)?.into_iter().collect()])
            }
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
    let failed = cuscratch::internal::write_whole(&path, |file| {
        file.write_all(&[0; 1 << 16]).and(Err(std::io::Error::other("disk full")))
    });
    assert_fails(failed, "kept.nvdb: disk full");
    assert_eq!((fs::read_to_string(&path)?, fs::read_dir(&folder)?.count()), ("old".into(), 1));
    assert_fails(small().save(folder.path().join("no/such/folder.nvdb")), "folder.nvdb");
    Ok(())
}

#[test]
fn grids_are_saved_and_found_by_name() -> Result<()> {
    let (grids, file) = (build(&host(), &mixed_members(1)[..3])?, tempfile::NamedTempFile::new()?);
    let names = ["tür\n1", "", "tür\n1"];
    grids.save_named(&file, &names)?;
    let all = GridBatch::load(&host(), &file)?;
    assert_same_bytes(&all.grids, &grids);
    assert!(all.names == names && all.indices.is_none() && !all.has_more);

    let named = |name| GridBatch::load_with(&host(), &file, LoadOptions::default().with_name(name));
    assert_same_bytes(&named(names[0])?.grids, &topology::select(&host(), &grids, &[0, 2])?);
    assert!(named("")?.has_more);
    assert_fails(named("door"), "no grid is called `door`");
    assert_fails(grids.save_named(&file, &["a"]), "there are 1 for 3 members");
    assert_fails(grids.save_named(&file, &["a", "b", "c\0"]), "zero byte");
    Ok(())
}

#[test]
fn a_long_name_is_read_from_the_blind_data() -> Result<()> {
    let (mut bytes, name) = (small().to_bytes()?, "n".repeat(319));
    let (end, mut description) = (bytes.len() as u64, [0u64; 36]);
    description[..4].copy_from_slice(&[288, 320, 1, 3]);
    bytes.extend(bytemuck::bytes_of(&description).iter().chain(name.as_bytes()).chain(&[0]));
    bytes[32..40].copy_from_slice(&(end + 288 + 320).to_le_bytes());
    (bytes[20], bytes[648]) = (bytes[20] | 1, 1);
    let loaded = GridBatch::from_bytes_with(&host(), &bytes, LoadOptions::default())?;
    assert!(loaded.names == [name] && loaded.has_more);
    Ok(())
}

#[apply(backends)]
fn an_index_grid_tells_each_rows_own_index(stream: Stream) -> Result<()> {
    let (cx, mut bytes) = (Context::new(stream), small().to_bytes()?);
    let mut indices_with = |changes: &[(usize, u64)]| -> Result<_> {
        for &(at, value) in changes {
            bytes[at..at + 8].copy_from_slice(&value.to_le_bytes());
        }
        let loaded = GridBatch::from_bytes(&cx, &bytes)?;
        Ok(loaded.indices.unwrap().to_vec()?)
    };
    assert_eq!(indices_with(&[(656, 2000), (LEAF + 80, 700), (LEAF + 96 + 80, 5)])?, [700, 5]);
    // Every voxel of a leaf has an index in a grid of the type 19.
    assert_eq!(indices_with(&[(632, 19 << 32 | 8)])?, [700 + 83, 5 + 81]);
    let with_tile = indices_with(&[(LOWER + 32, 0b100), (LOWER + 1088 + 16, 3), (728, 514)])?;
    assert_eq!(with_tile, [vec![783, 86], vec![3; 512]].concat());
    Ok(())
}
