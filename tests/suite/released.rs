//! What each release has promised. The files in `released` must open in every later one: never write
//! them anew.

use std::io::Read;

use cuscratch::topology::{LoadOptions, Loaded};
use cuscratch_formats as formats;
use flate2::read::GzDecoder;

use crate::support::*;

const CORNERS: [[f64; 3]; 4] = [[0.0, 0.0, 0.0], [4.0, 0.0, 0.0], [0.0, 4.0, 0.0], [0.0, 0.0, 4.0]];
const FACES: [[u32; 3]; 4] = [[0, 2, 1], [0, 1, 3], [0, 3, 2], [1, 2, 3]];
const FAR: f64 = 5_400_000.01;

fn open(packed: &[u8], values: bool) -> Result<Loaded> {
    let (mut file, mut options) = (Vec::new(), LoadOptions::default());
    GzDecoder::new(packed).read_to_end(&mut file)?;
    options.values = values;
    Ok(GridBatch::from_bytes_with(&Context::new(Stream::host()), &file, options)?)
}

#[rstest]
#[case::index(include_bytes!("released/0.1.0-index.nvdb.gz"), None)]
#[case::float(include_bytes!("released/0.1.0-float.nvdb.gz"), Some(vec![0.125; 6]))]
fn released_files_open_whole(
    #[case] packed: &[u8],
    #[case] values: Option<Vec<f32>>,
) -> Result<()> {
    let loaded = open(packed, values.is_some())?;
    assert_holds(
        &loaded.grids,
        &[[[0, 0, 0], [0, 1, 0], [0, 2, 0], [1, 0, 0], [1, 1, 0], [2, 0, 0]].into()],
    );
    assert_eq!(loaded.grids.transforms(), [Transform::new(0.5, 0.0)?]);
    assert_eq!(loaded.values.map(|found| found.to_vec()).transpose()?, values);
    Ok(())
}

#[test]
fn a_released_batch_keeps_its_names() -> Result<()> {
    let loaded = open(include_bytes!("released/0.1.1-named.nvdb.gz"), false)?;
    assert_holds(&loaded.grids, &[[[0, 0, 0], [1, 2, 3]].into(), [[9, 0, 0]].into()]);
    assert_eq!(loaded.names, ["first", "zwölf"]);
    Ok(())
}

#[test]
fn a_released_level_set_keeps_its_signed_distances() -> Result<()> {
    let Loaded { grids, values, names, .. } =
        open(include_bytes!("released/0.1.1-level-set.nvdb.gz"), true)?;
    let transform = Transform::new(0.5, -4.25)?;
    assert_eq!((grids.voxel_count(), grids.transforms()), (608, &[transform][..]));
    assert_eq!(names, ["solid"]);
    for (voxel, found) in voxels_of(&grids)?.into_iter().zip(values.unwrap().to_vec()?) {
        let at = transform.to_world(voxel);
        let squared =
            FACES.map(|face| triangle::squared_distance(at, face.map(|i| CORNERS[i as usize])));
        let distance = squared.into_iter().fold(f64::MAX, f64::min).sqrt();
        let is_inside = at.iter().all(|&c| c > 0.0) && at.iter().sum::<f64>() < 4.0;
        let expected = if is_inside { -distance } else { distance };
        assert!((f64::from(found) - expected).abs() < 1e-3, "{voxel:?}");
    }
    Ok(())
}

/// Of two members with one channel: a wall at z = 2.01 that was seen twice, and nothing.
#[test]
fn a_released_map_resumes() -> Result<()> {
    use cuscratch::volume::{Camera, DepthFrames, Map, MapOptions, Pose};

    const ROWS: usize = 100;
    let (cx, mut file) = (Context::new(Stream::host()), tempfile::NamedTempFile::new()?);
    let options = MapOptions::default().with_truncation(2.5).with_max_weight(3.0).with_channels(1);
    let transforms = [Transform::new(0.25, 0.0)?, Transform::new(1.0, 7.0)?];
    let (camera, members) =
        ([Camera::new([8.0, 8.0, 1.5, 1.5], Pose::IDENTITY)], Offsets::from_counts([1, 0])?);
    let fuse = |map: &mut Map, shade: f32| {
        map.fuse_depth(
            &cx,
            DepthFrames::new(&[2.01; 16], [4, 4], &camera)
                .with_features(Features::new(&[shade; 16], 1))
                .with_members(&members),
        )
    };
    std::io::copy(
        &mut GzDecoder::new(&include_bytes!("released/0.2.0-map.nvdb.gz")[..]),
        &mut file,
    )?;
    let mut map = Map::load(&cx, &file)?;
    assert_eq!((map.options(), map.transforms(), map.version()), (options, &transforms[..], 2));
    fuse(&mut map, 2.0)?;

    let fused = map.changes_since(&cx, 2)?;
    assert_eq!(fused.grids.offsets().as_slice(), [0, ROWS, ROWS]);
    assert_eq!(
        (fused.weights.to_vec()?, fused.features.to_vec()?),
        (vec![3.0; ROWS], vec![1.0; ROWS])
    );
    for ([.., k], found) in voxels_of(&fused.grids)?.into_iter().zip(fused.distances.to_vec()?) {
        assert!((found - (2.01 - 0.25 * k as f32).min(0.625)).abs() < 1e-6);
    }
    Ok(())
}

#[rstest]
#[case::binary_stl("a.stl", include_bytes!("released/0.1.1-near.stl"), 0.0, &[])]
#[case::text_stl("a.stl", include_bytes!("released/0.1.1-far.stl"), FAR, &[])]
#[case::obj("a.obj", include_bytes!("released/0.1.1-far.obj"), FAR, &["color", "normal"])]
#[case::ply("a.ply", include_bytes!("released/0.1.1-far.ply"), FAR, &["color", "normal", "class"])]
fn released_meshes_open_whole(
    #[case] name: &str,
    #[case] file: &[u8],
    #[case] shift: f64,
    #[case] attributes: &[&str],
) -> Result<()> {
    let mesh = formats::from_bytes(name, file, &Default::default())?;
    let found = mesh.triangles.iter().map(|face| face.map(|i| mesh.positions[i as usize]));
    let expected = FACES.map(|face| face.map(|i| CORNERS[i as usize].map(|c| c + shift)));
    assert_eq!(Vec::from_iter(found), expected);
    for &name in attributes {
        let expected: &[i8] = match name {
            "color" => &[0, 0, 0, 1, 0, 0, 0, 1, 0, 0, 0, 1],
            "normal" => &[0, 0, -1, 1, 0, 0, 0, 1, 0, 0, 0, 1],
            _ => &[2, 2, 5, 6],
        };
        assert_eq!(mesh.attribute(name)?, Vec::from_iter(expected.iter().copied().map(f64::from)));
    }
    Ok(())
}

/// That holds the layers to their variables' names, shapes and meaning.
#[cfg(feature = "torch")]
#[test]
fn a_released_checkpoint_gives_the_results_that_it_gave() -> Result<()> {
    use cuscratch::torch::layers::{self, Skip, SparseTensor, UNetConfig};
    use cuscratch::torch::tch::{Device, Tensor, kind::FLOAT_CPU, nn};

    const ROW_SUMS: [f32; 24] = [
        0.7317, 0.9732, 0.5216, 0.5785, 0.6977, 1.0395, 0.8815, 1.0479, 0.5265, 0.0596, 0.4571,
        1.0374, 0.5056, 0.8947, 0.0924, 0.7140, 0.4484, 0.8694, 0.5174, 0.9214, 0.4609, 0.3267,
        0.3639, 0.6553,
    ];
    let (mut store, file) =
        (nn::VarStore::new(Device::Cpu), tempfile::NamedTempFile::with_suffix(".safetensors")?);
    let config = UNetConfig::default().with_blocks(1).with_skip(Skip::Concat);
    let net = layers::unet(store.root(), &[2, 3], config)?;
    std::fs::write(&file, include_bytes!("released/0.1.1-unet.safetensors"))?;
    store.load(&file)?;

    let (ops, bounds) = (Ops::new(), IndexBox::new([0; 3], [3, 2, 1]));
    let grid = ops.from_dense(&[bounds], Transform::IDENTITY, Device::Cpu)?;
    let x = SparseTensor::new(&ops, &grid, &Tensor::arange(48, FLOAT_CPU).sin().view([24, 2]))?;
    let sums = x.apply_t(&net, false)?.features().sum_dim_intlist(1, false, None);
    assert!(sums.allclose(&Tensor::from_slice(&ROW_SUMS), 0.0, 1e-4, false), "{sums}");
    Ok(())
}
