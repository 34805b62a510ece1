//! A sensor's poses.

use crate::*;

/// A quarter turn about z, at (1, 2, 3).
const TURNED: [[f64; 4]; 4] =
    [[0.0, -1.0, 0.0, 1.0], [1.0, 0.0, 0.0, 2.0], [0.0, 0.0, 1.0, 3.0], [0.0, 0.0, 0.0, 1.0]];
const LOG: &str = "0 0 1\n0 -1 0 1\n1 0 0 2\n0 0 1 3\n0 0 0 1\n";
const TUM: &str = "1305031102.17 1 2 3 0 0 0.7071 0.7071\n";

fn poses(name: &str, bytes: impl AsRef<[u8]>) -> Result<Vec<[[f64; 4]; 4]>> {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join(name), bytes).unwrap();
    formats::read_poses(folder.path().join(name))
}

fn npy(shape: &str, values: &[f64]) -> Vec<u8> {
    let header = format!("{{'descr': '<f8', 'fortran_order': False, 'shape': ({shape})}}\n");
    let start =
        [b"\x93NUMPY\x01\0", &(header.len() as u16).to_le_bytes()[..], header.as_bytes()].concat();
    start.into_iter().chain(values.iter().flat_map(|value| value.to_le_bytes())).collect()
}

#[rstest]
#[case::log("a.log", LOG.repeat(2).into())]
#[case::log_from_windows("a.txt", format!("\u{feff}{LOG}\n{LOG}\n").replace(' ', "\t").replace('\n', "\r\n").into())]
#[case::tum("a.txt", format!("# timestamp tx ty tz qx qy qz qw\n{TUM}{}", TUM.trim_end()).into())]
#[case::npy("a.NPY", npy("2, 4, 4", &TURNED.as_flattened().repeat(2)))]
fn each_format_gives_the_same_matrices(#[case] name: &str, #[case] bytes: Vec<u8>) -> Result<()> {
    let found = poses(name, bytes)?;
    assert_eq!(found.len(), 2);
    for pose in found {
        assert!(
            pose.as_flattened()
                .iter()
                .zip(TURNED.as_flattened())
                .all(|(a, b)| (a - b).abs() < 1e-12),
            "{pose:?}"
        );
    }
    Ok(())
}

#[rstest]
#[case::empty("a.log", "# nothing\n".into(), "no pose")]
#[case::cut_short("a.log", LOG[..LOG.len() - 8].into(), "cut short")]
#[case::lacking_a_row("a.log", format!("{}{LOG}", &LOG[..LOG.len() - 8]).into(), "it has 3 numbers, not 4")]
#[case::kitti("a.txt", "1 0 0 0 0 1 0 0 0 0 1 0\n".into(), "it has 12 numbers")]
#[case::real_part_first("a.txt", format!("# t x y z q_w q_x q_y q_z\n{TUM}").into(), "qw first")]
#[case::no_turn("a.txt", "0 1 2 3 0 0 0 0\n".into(), "not rigid")]
#[case::a_word("a.txt", format!("{TUM}0 1 2 three 0 0 0 1\n").into(), "line 2")]
#[case::three_rows("a.npy", npy("1, 3, 4", &[0.0; 12]), "not (F, 4, 4)")]
fn a_bad_file_is_refused_by_its_cause(
    #[case] name: &str,
    #[case] bytes: Vec<u8>,
    #[case] message: &str,
) {
    assert_fails(poses(name, bytes), message);
}
