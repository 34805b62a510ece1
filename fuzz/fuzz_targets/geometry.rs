//! The reader of clouds and meshes, for the extension in `FORMAT`.

#![no_main]

use std::sync::LazyLock;

use cuscratch::formats::{self, ReadOptions};

static NAME: LazyLock<String> =
    LazyLock::new(|| format!("in.{}", std::env::var("FORMAT").expect("FORMAT is not set")));

// libFuzzer's hook would end the run at a panic that the reader of LAZ catches. Any other still does.
libfuzzer_sys::fuzz_target!(init: drop(std::panic::take_hook()), |bytes: &[u8]| {
    let options = ReadOptions::default().with_max_bytes(16 << 20);
    let options = match bytes.len() % 4 {
        0 => options.with_skip_invalid(),
        1 => options.with_columns(["2", "x", "1"]),
        _ => options,
    };
    if let Ok(read) = formats::from_bytes(&*NAME, bytes, &options) {
        let rows = read.positions.len();
        assert!(read.positions.as_flattened().iter().all(|c| c.is_finite()));
        assert!(read.triangles.as_flattened().iter().all(|&index| (index as usize) < rows));
        assert!(read.attributes.iter().all(|it| it.values.len() == rows * it.width));
        assert!(read.source.batch.is_none_or(|batch| batch.total() == rows));
    }
});
