//! The offsets of a ragged batch, and other small tables, on their way to a GPU.

use bytemuck::{Pod, Zeroable};
use cuscratch_alloc::internal::{Mailbox, Staged};
use cuscratch_alloc::{AnyContext, Offsets, Result};

use super::checks::check_len;
use crate::{AnyArray, Launch, Program, Ptr, PtrMut, Source, blank, device_struct, kernels};

/// What fits a kernel's 4 KiB of arguments.
const INLINE_WORDS: usize = 500;

device_struct! {
    /// Where each member's rows start, counted from the first member's.
    #[derive(Clone, Copy, Pod, Zeroable)]
    pub struct Members {
        /// Null if all members have `uniform_rows` rows, which then needs no upload.
        offsets: Ptr<u64>,
        len: u32,
        uniform_rows: u32,
    }
}

kernels! {
    struct Kernels {
        fn store_words(words: [u64; INLINE_WORDS], len: u32, stored: PtrMut<u64>);
        fn report_starts(members: Members, sums: Ptr<u64>, starts: PtrMut<u64>);
    }
}

static STORE: Program<Kernels> = Program::new("store_words", || {
    Members::source(Source::new())
        .alias::<[u64; INLINE_WORDS]>("Words")
        .code("store.cu", include_str!("store.cu"))
});

impl Members {
    /// Adds the kernels' side: `first_row`, `rows_in` and `member_holding`.
    pub fn source(base: Source) -> Source {
        base.declare::<Self>().code("ragged.cuh", include_str!("ragged.cuh"))
    }

    /// From consecutive entries of an [`Offsets`](cuscratch_alloc::Offsets). The table must outlive
    /// the launches.
    pub fn upload(cx: &AnyContext, entries: &[usize]) -> Result<(Self, Staged<u64>)> {
        let (len, first) = (entries.len() as u32 - 1, entries[0]);
        let rows = entries.get(1).map_or(0, |second| second - first);
        let is_uniform = entries.windows(2).all(|pair| pair[1] - pair[0] == rows);
        if let Some(uniform_rows) = u32::try_from(rows).ok().filter(|_| is_uniform) {
            return Ok((Self { offsets: Ptr::NULL, len, uniform_rows }, upload_words(cx, vec![])?));
        }
        let table = upload_words(cx, entries.iter().map(|entry| (entry - first) as u64).collect())?;
        Ok((Self { offsets: (&table).into(), len, uniform_rows: 0 }, table))
    }
}

/// A table in a GPU's scratch, without a wait for the host. It travels as the arguments of kernels,
/// which a graph can capture, unless it is long and no graph needs that.
pub fn upload_words(cx: &AnyContext, words: Vec<u64>) -> Result<Staged<u64>> {
    let stream = cx.stream();
    if words.len() > INLINE_WORDS && !stream.queue().map_or(Ok(false), |on| on.is_capturing())? {
        return Staged::new(cx.scratch(), words);
    }
    let mut table = blank(cx.scratch(), words.len())?;
    for (part, first) in words.chunks(INLINE_WORDS).zip((0..).step_by(INLINE_WORDS)) {
        let mut inline = [0; INLINE_WORDS];
        inline[..part.len()].copy_from_slice(part);
        let (launch, place) = (Launch::over(stream, part.len(), 128), PtrMut::from(&mut table));
        // SAFETY: the kernel writes exactly this part of the table.
        unsafe {
            STORE.load(stream)?.store_words(
                launch,
                inline,
                part.len() as u32,
                place.offset(first),
            )?
        };
    }
    Ok(table.into())
}

/// Where each member's items start, from the [`exclusive_sum`](crate::exclusive_sum) of a count for each
/// of `rows`, and of one more. It waits for the host.
pub fn wait_for_starts(cx: &AnyContext, sums: &AnyArray<u64>, rows: &Offsets) -> Result<Offsets> {
    check_len("sums", sums.len(), &[rows.total() + 1])?;
    let Some(queue) = cx.stream().queue() else {
        return Offsets::new(rows.as_slice().iter().map(|&row| sums.host()[row] as usize));
    };
    let (members, _table) = Members::upload(cx, rows.as_slice())?;
    let len = rows.members() + 1;
    let mut mailbox = Mailbox::new(queue, len * size_of::<u64>())?;
    let (launch, starts) = (Launch::over(cx.stream(), len, 128), PtrMut::at(mailbox.device_ptr()));
    // SAFETY: each offset has a sum, and a place in the mailbox.
    unsafe { STORE.load(cx.stream())?.report_starts(launch, members, sums.into(), starts)? };
    Offsets::new(mailbox.wait::<u64>()?.iter().map(|&start| start as usize))
}

#[test]
#[ignore = "needs NVRTC"]
fn nvrtc_compiles_store() {
    crate::internal::assert_compiles(&STORE);
}
