//! What a buffer type gives on the host stream.

use std::alloc::{self, Layout};

use crate::{ALIGNMENT, Error, Result};
use cuscratch_base::internal::host_memory;

/// An aligned block from the global allocator.
pub(super) struct HostBlock {
    address: usize,
    layout: Layout,
}

impl HostBlock {
    pub(super) fn new(bytes: usize) -> Result<Self> {
        let layout = Layout::from_size_align(bytes.max(1), ALIGNMENT)
            .ok()
            // The system may grant more than the process may use, and then kill it for using it.
            .filter(|_| bytes as u64 <= host_memory())
            .ok_or(Error::out_of_memory(bytes))?;
        // SAFETY: the layout's size is not zero.
        match unsafe { alloc::alloc(layout) } as usize {
            0 => Err(Error::out_of_memory(bytes)),
            address => {
                #[cfg(target_os = "linux")]
                ask_for_huge_pages(address, bytes);
                Ok(Self { address, layout })
            }
        }
    }

    pub(super) fn address(&self) -> u64 {
        self.address as u64
    }
}

/// In small pages, the faults of a large fresh block can take longer than the operator that fills it.
#[cfg(target_os = "linux")]
fn ask_for_huge_pages(address: usize, bytes: usize) {
    const HUGE_PAGE: usize = 2 << 20;
    let (start, end) =
        (address.next_multiple_of(HUGE_PAGE), (address + bytes) / HUGE_PAGE * HUGE_PAGE);
    if start < end {
        // SAFETY: the range lies in the block, and this advice changes no contents. A refusal costs only speed.
        unsafe { libc::madvise(start as *mut _, end - start, libc::MADV_HUGEPAGE) };
    }
}

impl Drop for HostBlock {
    fn drop(&mut self) {
        // SAFETY: the block came from `alloc` with this layout.
        unsafe { alloc::dealloc(self.address as *mut u8, self.layout) };
    }
}
