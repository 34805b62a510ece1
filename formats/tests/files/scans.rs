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
    assert_fails(read("pcd.bin", &of_five[..16]), "not nuScenes' rows of 5");
    assert_warns(&read("bin", singles(&[1.0, 2.0, 3.0, 0.5]))?, "");
    assert_fails(read("bin", singles(&[1.0, 2.0, 3.0, 4.0])), "the option `row_width`");

    let with = |width| read_with("bin", &of_five, &ReadOptions::default().with_row_width(width));
    assert_eq!((with(5)?.positions, names(&with(5)?)), (scan.positions, vec!["3", "4"]));
    assert_fails(with(3), "80 bytes are not rows of 3");
    assert_fails(with(0), "it must be from 3");
    Ok(())
}

fn start_of_points(las: &[u8]) -> usize {
    u32::from_le_bytes(*las[96..].first_chunk().unwrap()) as usize
}

#[rstest]
fn a_las_that_was_never_closed_keeps_its_points(#[values(0, 6)] format: u8) -> Result<()> {
    let with_count = |is_compressed, count: u8| {
        let mut bytes = las(format, 3, is_compressed);
        (bytes[107], bytes[247]) = (count, count);
        read("las", bytes)
    };
    assert_eq!(with_count(false, 0)?, with_count(false, 3)?);
    assert_fails(with_count(false, 2), "its count leaves out");
    assert_fails(with_count(true, 0), "its count is 0");
    Ok(())
}

#[rstest]
#[case(0, 1 << 7)]
#[case(6, 1 << 2)]
fn withheld_points_count_as_deleted(#[case] format: u8, #[case] bit: u8) -> Result<()> {
    let mut bytes = las(format, 3, false);
    let first = start_of_points(&bytes);
    bytes[first + 15] |= bit;
    let scan = read("las", &bytes)?;
    assert_eq!(
        (scan.attribute("class")?, &scan.source.skipped_rows[..]),
        (&[1.0, 2.0][..], &[0][..])
    );
    assert_warns(&scan, "left out 1 of 3 points");
    let scan = read_with("las", &bytes, &ReadOptions::default().with_keep_withheld())?;
    assert_eq!(scan.attribute("withheld")?, [1.0, 0.0, 0.0]);
    Ok(())
}

#[rstest]
#[case::scaled("height", 3, 8 | 16, "height", &[513.0 * 0.5 + 10.0])]
#[case::pair("Intensity", 11, 0, "extra_Intensity", &[1.0, 2.0])]
#[case::too_wide("big", 10, 0, "extra_bytes", &[1.0, 2.0])]
fn extra_bytes_become_attributes(
    #[case] name: &str,
    #[case] kind: u8,
    #[case] options: u8,
    #[case] attribute: &str,
    #[case] values: &[f64],
) {
    let mut record = [0; 54 + 192];
    let (scale, offset) = (0.5f64.to_le_bytes(), 10f64.to_le_bytes());
    let parts = [
        (2, &b"LASF_Spec"[..]),
        (18, &[4, 0, 192]),
        (56, &[kind, options]),
        (58, name.as_bytes()),
        (166, &scale),
        (190, &offset),
    ];
    parts.into_iter().for_each(|(at, part)| record[at..][..part.len()].copy_from_slice(part));
    let mut bytes = las(6, 1, false);
    let first = start_of_points(&bytes);
    bytes.splice(first..first, record);
    bytes[96..100].copy_from_slice(&((first + record.len()) as u32).to_le_bytes());
    let scan = read("las", bytes).unwrap();
    assert_eq!(scan.attribute(attribute).unwrap(), values);
    assert!(["scan_angle", "point_source_id"].iter().all(|name| names(&scan).contains(name)));
}

#[test]
fn a_laz_whose_table_has_no_chunks_is_cut_short() {
    let mut bytes = las(0, 3, true);
    let start = start_of_points(&bytes);
    let table = u64::from_le_bytes(bytes[start..start + 8].try_into().unwrap()) as usize;
    // The size of a chunk, which now says that they vary, and their number.
    bytes[start - 28..start - 24].fill(u8::MAX);
    bytes[table + 4..table + 8].fill(0);
    assert_fails(read("laz", bytes), "it claims 3 points");
}

#[test]
fn a_laz_of_another_version_says_so() {
    let mut bytes = las(0, 3, true);
    let last_version = start_of_points(&bytes) - 2;
    bytes[last_version] = 9;
    assert_fails(read("laz", bytes), "its LAZ uses version 9 of");
}

#[test]
fn rows_of_a_point_and_its_normal_are_not_two_points() {
    let rows = [[3.0, 4.0, 5.0, 0.5, 0.0, 0.6, 0.8, 0.1], [4.0, 4.0, 5.0, 0.5, 1.0, 0.0, 0.0, 0.1]];
    assert_fails(read("bin", singles(rows.as_flattened())), "the option `row_width`");
}

#[test]
fn clocks_angles_and_unlabelled_totals_are_not_positions() {
    let times = |start: f64, late: f64| {
        String::from_iter((0..8).map(|i| {
            format!(
                "{} {}.5 1.5 2.5\n",
                start + f64::from(i) * 0.1 + late * f64::from(i % 2),
                i * i % 5
            )
        }))
    };
    assert_fails(read("txt", times(0.0, 0.0)), "tell the time");
    assert_fails(read("txt", times(1.7e9, 0.03)), "tell the time");
    assert_eq!(read("txt", times(0.0, 0.03)).unwrap().positions.len(), 8);
    assert_fails(read("csv", "lat,lon,alt\n47.1,8.5,400\n47.2,8.6,410\n"), "`columns`");

    let table = |last: &str| read("csv", format!("name,px,py,pz\na,1,2,3\nb,5,1,4\n{last}\n"));
    assert_fails(table(",6,3,7"), "sums up the others");
    assert_fails(table("Max,5,2,4"), "sums up the others");
    assert_eq!(table("Max,5,2,9").unwrap().positions.len(), 3);
}
