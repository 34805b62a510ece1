//! NumPy's files.

use crate::samples::npy;
use crate::*;

fn counting(len: u8) -> Vec<u8> {
    (0..len).collect()
}

#[test]
fn a_batch_in_fortran_order_keeps_its_members() -> Result<()> {
    let batch = read("npy", npy("'|u1'", true, "(2, 2, 4)", &counting(16)))?;
    assert_eq!(batch.positions, [0.0, 2.0, 1.0, 3.0].map(|x| [x, x + 4.0, x + 8.0]));
    assert_eq!(batch.attribute("3")?, [12.0, 14.0, 13.0, 15.0]);
    assert_warns(&batch, "");
    assert!(batch.source.has_integers && batch.source.batch.unwrap().as_slice() == [0, 2, 4]);
    Ok(())
}

#[test]
fn skipping_rows_makes_a_batch_ragged() -> Result<()> {
    let halves = [0x3c00, 0x7e00, 0x4000, 0x4200, 0x4400, 0x4500, 0x4600, 0x4700];
    let bytes = npy("'>f2'", false, "(2, 2, 2)", halves.map(u16::to_be_bytes).as_flattened());
    let batch = read_with("npy", bytes, &ReadOptions::default().with_skip_invalid())?;
    assert_eq!(batch.positions, [[2.0, 3.0, 0.0], [4.0, 5.0, 0.0], [6.0, 7.0, 0.0]]);
    assert!(batch.source.is_planar && batch.source.batch.unwrap().as_slice() == [0, 1, 3]);
    Ok(())
}

#[test]
fn records_give_their_fields() -> Result<()> {
    let fields =
        "[('note', '|S2'), ('z', '|u1'), ('pair (a', '|i1', (2,)), ('x', '|u1'), ('y', '|u1')]";
    let cloud = read("npy", npy(fields, false, "(2,)", &counting(14)))?;
    assert_eq!(cloud.positions, [[5.0, 6.0, 2.0], [12.0, 13.0, 9.0]]);
    assert_eq!(cloud.attribute("pair (a")?, [3.0, 4.0, 10.0, 11.0]);
    Ok(())
}

#[rstest]
#[case("'|u1'", "(3, 40)", "transpose it")]
#[case("'|u1'", "(6,)", "its shape is [6], not")]
#[case("'|u1'", "(1, 1, 1, 3)", "its shape is [1, 1, 1, 3], not")]
#[case("'|u1'", "(9000000000, 0, 3)", "members are empty")]
#[case("'|u1'", "(9000000000, 9000000000, 9000000000)", "in.npy: it")]
#[case("'<c8'", "(1, 3)", "no integers or floats")]
#[case("'|O'", "(1, 3)", "Python objects")]
#[case("[('x', '|u1')]", "(1,)", "no x, y and z among `x`")]
#[case("[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[", "()", "records are nested")]
fn what_holds_no_points_says_so(#[case] descr: &str, #[case] shape: &str, #[case] message: &str) {
    assert_fails(read("npy", npy(descr, false, shape, &counting(120))), message);
}

#[test]
fn a_column_that_counts_the_rows_is_no_axis() {
    let rows = [7, 5, 5, 9, 8, 0, 5, 9];
    assert_fails(
        read("npy", npy("'|u1'", false, "(2, 4)", &rows)),
        "column 0 seems to count the rows",
    );
    let records = "[('a', '|u1'), ('b', '|u1'), ('c', '|u1'), ('d', '|u1')]";
    assert_fails(read("npy", npy(records, false, "(1,)", &rows[..4])), "`columns`");
}
