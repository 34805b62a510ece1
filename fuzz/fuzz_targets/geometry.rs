//! The command line's reader for the extension in `FORMAT`.

#![no_main]

#[path = "../../cli/src/read/mod.rs"]
#[expect(dead_code, reason = "only the parsers are used")]
mod read;

use std::sync::LazyLock;

static FORMAT: LazyLock<String> =
    LazyLock::new(|| std::env::var("FORMAT").expect("FORMAT is not set"));

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let Ok(geometry) = read::Geometry::parser(&FORMAT).unwrap()(bytes) {
        let vertices = geometry.positions().len();
        assert!(
            geometry.triangles().as_flattened().iter().all(|&index| (index as usize) < vertices)
        );
    }
});
