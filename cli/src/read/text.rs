//! Text as editors and spreadsheets save it.

/// Decodes UTF-8 or UTF-16, drops a byte order mark, and ends every line with `\n`. Other bytes,
/// which in these formats can only be in comments and names, become U+FFFD.
pub(super) fn decode(bytes: &[u8]) -> String {
    let utf16 = |unit: fn([u8; 2]) -> u16| {
        String::from_utf16_lossy(&Vec::from_iter(bytes.as_chunks().0.iter().copied().map(unit)))
    };
    let text = match bytes {
        [0xff, 0xfe, ..] => utf16(u16::from_le_bytes),
        [0xfe, 0xff, ..] => utf16(u16::from_be_bytes),
        _ => String::from_utf8_lossy(bytes).into_owned(),
    };
    text.trim_start_matches('\u{feff}')
        .trim_end_matches('\x1a')
        .replace("\r\n", "\n")
        .replace('\r', "\n")
}
