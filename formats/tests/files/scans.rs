//! LAS, LAZ, PCD and bare scans.

use crate::samples::{binary_pcd, compressed_pcd, las, pcd};
use crate::*;

/// More points than a chunk of LAZ holds.
#[rstest]
fn las_gives_its_points_and_attributes(
    #[values(0, 3, 6, 8)] format: u8,
    #[values(false, true)] is_compressed: bool,
) -> Result<()> {
    let bytes = las(format, 50_010, is_compressed);
    let scan = read("laz", &bytes)?;
    assert_eq!((scan.positions.len(), scan.positions[50_000]), (50_010, [500_500.0, 54e5, -500.0]));
    assert!(scan.attribute("class")?.iter().zip(0..).all(|(&class, i)| class == f64::from(i % 7)));
    assert_eq!(scan.attribute("intensity")?[17], 9.0);
    let color = scan.attribute("color").ok().map(|all| &all[..3]);
    assert_eq!(color, matches!(format, 3 | 8).then_some(&[1.0, 0.0, 0.2][..]));
    assert_warns(&scan, "");

    assert_fails(read("laz", &bytes[..bytes.len() / 2]), "cut short");
    assert_eq!(read("las", las(format, 0, is_compressed))?.positions.len(), 0);
    Ok(())
}

#[rstest]
#[case::text(pcd("2", "ascii", b"1 2 3 0 16711680 7 8\n\n4.5 5 6 0 7.1e-44 9 10\n"))]
#[case::binary(binary_pcd("2"))]
#[case::compressed(compressed_pcd("2"))]
fn pcd_is_the_same_however_it_is_stored(#[case] bytes: Vec<u8>) {
    let expected = Geometry::new(vec![[1.0, 2.0, 3.0], [4.5, 5.0, 6.0]], vec![])
        .with_attribute(Attribute::new("color", 3, vec![1.0, 0.0, 0.0, 0.0, 0.0, 0.2]))
        .with_attribute(Attribute::new("bins", 2, vec![7.0, 8.0, 9.0, 10.0]));
    assert_eq!(read("pcd", &bytes).unwrap(), expected);
    assert!(read("pcd", &bytes[..bytes.len() - 4]).is_err());
}

#[test]
fn a_bare_scan_of_another_width_is_not_misread() -> Result<()> {
    let of_five = singles(&[-1.0, -2.0, -3.0, 40.0, 5.0].repeat(4));
    let scan = read("PCD.bin", &of_five)?;
    assert_eq!((scan.positions[3], names(&scan)), ([-1.0, -2.0, -3.0], vec!["intensity", "ring"]));
    assert_fails(read("bin", &of_five), "not KITTI's rows of 4");
    assert_fails(read("pcd.bin", &of_five[..16]), "not nuScenes's rows of 5");
    assert_warns(&read("bin", singles(&[1.0, 2.0, 3.0, 0.5]))?, "");
    assert_warns(&read("bin", singles(&[1.0, 2.0, 3.0, 4.0]))?, "intensities pass 1");
    Ok(())
}
