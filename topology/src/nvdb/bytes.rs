//! Reading from bytes that may be damaged.

use bytemuck::Pod;

use crate::tree::Header;

/// The error says what is wrong with the bytes.
pub(super) type Parsed<T> = Result<T, String>;

/// What files and grids both began with before version 32.6.
pub(super) const OLD_MAGIC: [u8; 8] = *b"NanoVDB0";

pub(super) fn read<T: Pod>(bytes: &[u8], at: usize) -> Parsed<T> {
    let value = bytes.get(at..).and_then(|rest| rest.get(..size_of::<T>()));
    value.map(bytemuck::pod_read_unaligned).ok_or_else(|| {
        format!(
            "it is cut short, or an offset is damaged: {} bytes from {at} on are not within its {}",
            size_of::<T>(),
            bytes.len()
        )
    })
}

pub(super) fn check_version(version: u32) -> Parsed<()> {
    match version >> 21 {
        major if major == Header::VERSION >> 21 => Ok(()),
        major => Err(format!("it is of NanoVDB version {major}; only 32 can be read")),
    }
}

pub(super) fn take<'a>(file: &mut &'a [u8], bytes: u64) -> Parsed<&'a [u8]> {
    let left = file.len();
    let taken = usize::try_from(bytes).ok().and_then(|bytes| file.split_off(..bytes));
    taken.ok_or_else(|| format!("it is cut short: {bytes} bytes are due where {left} are left"))
}
