//! Every format as editors save it, with absurd claims, and damaged at random.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::samples::*;
use crate::*;

#[test]
fn text_is_the_same_however_it_was_saved() -> Result<()> {
    for (extension, text) in TEXTS {
        let clean = read(extension, text)?;
        assert_eq!(clean.positions, [[0.0; 3], [1.5, 0.0, 0.0], [0.0, 2.0, 3.0]]);
        let marked = format!("\u{feff}{text}");
        let saved: [Vec<u8>; 8] = [
            text.replace('\n', "\r\n").into(),
            text.replace('\n', "\r").into(),
            text.replace('\n', " \n\n").into(),
            text.trim_end().into(),
            format!("{text}\x1a").into(),
            marked.encode_utf16().flat_map(u16::to_le_bytes).collect(),
            marked.encode_utf16().flat_map(u16::to_be_bytes).collect(),
            marked.into(),
        ];
        for (way, bytes) in saved.into_iter().enumerate() {
            assert_eq!(read(extension, bytes).ok().as_ref(), Some(&clean), "{extension}, {way}");
        }
    }
    Ok(())
}

fn with_word(mut bytes: Vec<u8>, at: usize, word: u32) -> Vec<u8> {
    bytes[at..][..4].copy_from_slice(&word.to_le_bytes());
    bytes
}

fn word(bytes: &[u8], at: usize) -> usize {
    u32::from_le_bytes(*bytes[at..].first_chunk().unwrap()) as usize
}

/// An [`Error::Format`] here shows that the claim was held to the file, and nothing allocated.
#[test]
fn a_claim_of_billions_is_refused_unread() {
    const MANY: u32 = 4_000_000_000;
    let (many, texts) = (MANY.to_string(), std::collections::HashMap::from(TEXTS));
    let (chunked, layered) = (las(3, 9, true), las(6, 9, true));
    let (table, first_layer) =
        (word(&chunked, word(&chunked, 96)), word(&layered, 96) + 8 + 32 + 4);
    let binary_ply = texts["ply"].replace("ascii", "binary_big_endian");
    for (extension, bytes) in [
        ("ply", texts["ply"].replace("vertex 3", &format!("vertex {many}")).into()),
        ("ply", texts["ply"].replace("face 1", &format!("face {many}")).into()),
        ("ply", texts["ply"].replace("3 0 1 2", &format!("{many} 0 1 2")).into()),
        ("ply", binary_ply.replace("vertex 3", &format!("vertex {many}")).into()),
        ("off", texts["off"].replace("3 1 0", &format!("{many} {many} 0")).into()),
        ("pcd", pcd(&many, "ascii", b"1 2 3 0 0 0 0\n")),
        ("pcd", binary_pcd(&many)),
        ("pcd", compressed_pcd(&many)),
        ("pcd", texts["pcd"].replace("POINTS", &format!("COUNT 1 1 {many}\nPOINTS")).into()),
        ("npy", npy("'<f4'", false, &format!("({many}, 3)"), &[0; 12])),
        ("npy", npy(&format!("[('a', '|u1', ({many},))]"), false, "(0,)", &[])),
        ("stl", binary_stl(MANY, 1)),
        ("glb", glb(|root| root["accessors"][0]["count"] = MANY.into())),
        ("glb", with_word(glb(|_| {}), 8, MANY)),
        ("glb", with_word(glb(|_| {}), 12, MANY)),
        ("las", with_word(las(3, 9, false), 107, MANY)),
        ("laz", with_word(chunked.clone(), 107, MANY)),
        ("laz", with_word(chunked, table + 4, MANY)),
        ("laz", with_word(layered.clone(), 107, MANY)),
        ("laz", with_word(layered, first_layer, MANY)),
    ] {
        let result = read(extension, bytes);
        assert!(matches!(result, Err(Error::Format { .. })), "{extension}: {result:?}");
    }
}

fn all_formats() -> Vec<(&'static str, Vec<u8>)> {
    let mut all = Vec::from_iter(TEXTS.map(|(extension, text)| (extension, text.into())));
    all.extend([
        ("bin", singles(&[0.5; 12])),
        ("glb", glb(|_| {})),
        ("las", las(3, 9, false)),
        ("laz", las(3, 9, true)),
        ("laz", las(8, 9, true)),
        ("npy", npy("'<f4'", true, "(2, 2, 3)", &[0; 48])),
        ("pcd", binary_pcd("2")),
        ("pcd", compressed_pcd("2")),
        ("stl", binary_stl(2, 2)),
    ]);
    all
}

#[test]
fn every_format_keeps_to_the_limit() {
    for (extension, bytes) in all_formats() {
        let result = read_with(extension, bytes, &ReadOptions::default().with_max_bytes(40));
        assert!(
            matches!(result, Err(Error::TooLarge { limit: 40, .. })),
            "{extension}: {result:?}"
        );
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 400,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    })]

    #[test]
    fn damage_gives_an_error_of_one_line_or_sound_geometry(
        changes in prop::collection::vec(any::<(prop::sample::Index, u8)>(), 1..4),
        cut in prop::option::weighted(0.2, any::<prop::sample::Index>()),
    ) {
        static FILES: std::sync::LazyLock<Vec<(&str, Vec<u8>)>> = std::sync::LazyLock::new(all_formats);
        let options = ReadOptions::default().with_max_bytes(1 << 20).with_skip_invalid();
        for (extension, mut bytes) in FILES.iter().cloned() {
            changes.iter().for_each(|(at, byte)| *at.get_mut(&mut bytes) = *byte);
            bytes.truncate(cut.map_or(usize::MAX, |cut| cut.index(bytes.len())));
            match read_with(extension, bytes, &options) {
                Ok(Geometry { positions, triangles, attributes, .. }) => {
                    let rows = positions.len();
                    prop_assert!(positions.as_flattened().iter().all(|c| c.is_finite()));
                    prop_assert!(triangles.as_flattened().iter().all(|&row| (row as usize) < rows));
                    prop_assert!(attributes.iter().all(|it| it.values.len() == rows * it.width));
                }
                Err(error) => prop_assert!(!error.to_string().contains(char::is_control)),
            }
        }
    }
}
