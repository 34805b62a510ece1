//! What goes into a graph before a replay, and what comes out of it for the host.

use std::slice;

use bytemuck::{Pod, Zeroable};
use cuscratch_alloc::internal::{Pinned, branches, copy, fill};
use cuscratch_alloc::{AnyContext, Fenced, Result, Stream};
use cuscratch_kernel::internal::ItemTable;
use cuscratch_kernel::{Launch, Program, Ptr, PtrMut, Source, device_struct, kernels};

use super::plan::{Filler, Made, Padded};
use crate::AnyArray;
use crate::tree::Member;

const THREADS: u32 = 256;
const LOADED_BYTES_PER_THREAD: usize = 16;
/// The most that one block hashes.
const PIECE_BYTES: usize = 128 << 10;
const MEMBER_WORDS: usize = size_of::<Member>() / size_of::<u64>();

device_struct! {
    /// The directory of a batch, or a part of a weight.
    #[derive(Clone, Copy, Pod, Zeroable)]
    struct Piece {
        start: Ptr<u8>,
        bytes: u64,
        /// Its place in the report.
        first_word: u32,
        is_hashed: u32,
    }
}

kernels! {
    struct Kernels {
        fn load_input(given: Ptr<u8>, given_bytes: u64, padded: PtrMut<u8>, bytes: u64, filler: u32, repeated: u64, rows: u64, live_rows: PtrMut<u64>);
        fn report_pieces(pieces: Ptr<Piece>, report: PtrMut<u64>);
    }
}

static EXCHANGE: Program<Kernels> = Program::new("exchange", || {
    ItemTable::source(Source::new())
        .constant("THREADS", THREADS)
        .code("exchange.cu", include_str!("exchange.cu"))
});

/// # Safety
/// As for [`Plan::load`](super::Plan::load).
pub(super) unsafe fn load(
    stream: &Stream,
    given: &Fenced<'_, u8>,
    Padded { address, bytes, filler }: Padded,
    rows: usize,
    live_rows: &AnyArray<u64>,
) -> Result<()> {
    let (rows, to_rows) = (rows as u64, live_rows.device_ptr());
    let (filler, repeated) = match filler {
        Filler::Byte(byte) => (byte, 0),
        Filler::FirstBytes(len) => (0, len),
    };
    // SAFETY: the caller's promise, and nothing else writes the plan's number of rows.
    unsafe {
        if stream.queue().is_none() {
            copy(stream, address, given.device_ptr(), given.len())?;
            fill(stream, address + given.len() as u64, filler, bytes - given.len())?;
            for at in (given.len()..bytes).step_by(repeated.max(1)) {
                copy(stream, address + at as u64, address, repeated)?;
            }
            return copy(stream, to_rows, &raw const rows as u64, size_of::<u64>());
        }
        EXCHANGE.load(stream)?.load_input(
            Launch::over(stream, bytes.div_ceil(LOADED_BYTES_PER_THREAD).max(1), THREADS),
            given.into(),
            given.len() as u64,
            PtrMut::at(address),
            bytes as u64,
            filler.into(),
            repeated as u64,
            rows,
            PtrMut::at(to_rows),
        )
    }
}

/// In the host's memory: the directory of each batch, and then the hashes of the weights.
///
/// libtorch's optimizers, and any write through `data()`, change a weight without a trace on the host. So
/// only its contents can tell.
pub(super) struct Report {
    pieces: AnyArray<Piece>,
    words: Pinned,
    len: usize,
    /// As they were when they were packed.
    hashes: Option<Vec<u64>>,
}

impl Report {
    pub(super) fn new(home: &AnyContext, made: &Made) -> Result<Self> {
        let (mut pieces, mut len) = (Vec::new(), 0);
        let mut add = |start: u64, bytes: u64, is_hashed: bool| {
            let first_word = len as u32;
            pieces.push(Piece {
                start: Ptr::at(start),
                bytes,
                first_word,
                is_hashed: is_hashed.into(),
            });
            len += if is_hashed { 1 } else { bytes as usize / size_of::<u64>() };
        };
        for room in &made.grids {
            let members = room.directory(0..room.len()).members;
            add(members.address(), (room.len() * size_of::<Member>()) as u64, false);
        }
        for source in &made.sources {
            for start in source.clone().step_by(PIECE_BYTES) {
                add(start, (source.end - start).min(PIECE_BYTES as u64), true);
            }
        }
        let words = Pinned::new(home.stream().gpu_queue()?.gpu, len.max(1) * size_of::<u64>())?;
        Ok(Self { pieces: home.upload(&pieces)?, words, len, hashes: None })
    }

    /// Has it written once the grids are, beside the rest of the work.
    pub(super) fn queue(&self, stream: &Stream, made: &Made) -> Result<()> {
        branches::fork(stream, || {
            for room in &made.grids {
                drop(room.buffer.view().fence("grids", stream)?);
            }
            let launch = Launch::new(stream, self.pieces.len(), THREADS);
            let report = PtrMut::at(self.words.address());
            // SAFETY: the plan holds the grids, the model holds the weights, and each piece has its words.
            unsafe { EXCHANGE.load(stream)?.report_pieces(launch, (&self.pieces).into(), report) }
        })
    }

    /// The members of each batch, and whether the weights are those of the first reading.
    ///
    /// # Safety
    /// Its kernel must have run, and not be running.
    pub(super) unsafe fn read(&mut self, made: &Made) -> (Vec<Vec<Member>>, bool) {
        // SAFETY: the caller's promise, and the kernel writes every word.
        let mut words =
            unsafe { slice::from_raw_parts(self.words.address() as *const u64, self.len) };
        let members = made.grids.iter().map(|room| {
            let own;
            (own, words) = words.split_at(room.len() * MEMBER_WORDS);
            bytemuck::pod_collect_to_vec(own)
        });
        (members.collect(), self.hashes.get_or_insert_with(|| words.to_vec()) == words)
    }
}

#[test]
#[ignore = "needs NVRTC"]
fn nvrtc_compiles_exchange() {
    cuscratch_kernel::internal::assert_compiles(&EXCHANGE);
}
