//! The reader of `.nvdb` files and bare grids.

#![no_main]

use cuscratch::prelude::*;
use cuscratch::topology::LoadOptions;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let (cx, options) =
        (Context::new(Stream::host()).with_max_bytes(16 << 20), LoadOptions::default());
    let options = if bytes.len().is_multiple_of(2) { options.with_values() } else { options };
    if let Ok(loaded) = GridBatch::from_bytes_with(&cx, bytes, options) {
        let rows = loaded.grids.voxel_count();
        assert!(loaded.values.is_none_or(|values| values.len() == rows));
        assert!(loaded.indices.is_none_or(|indices| indices.len() == rows));
        assert_eq!(loaded.names.len(), loaded.grids.len());
    }
});
