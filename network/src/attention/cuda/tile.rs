//! The shape of a block's work.

use cuscratch_kernel::internal::Architecture;

use crate::DType;

/// What every supported card can give a block, and what those from Ampere on can.
const SHARED_BYTES: [usize; 2] = [64 << 10, 99 << 10];
/// From groups of so many rows on, few scores at their ends are wasted, and larger tiles pay.
const LONG_GROUP: usize = 192;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Pass {
    Forward,
    ForQueries,
    ForKeys,
}

/// All that a kernel is compiled for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Variant {
    pub(super) pass: Pass,
    pub(super) value: DType,
    pub(super) width: usize,
    /// Whether every head starts and ends on 16 bytes.
    pub(super) is_aligned: bool,
    pub(super) architecture: Architecture,
    pub(super) tile: Tile,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Tile {
    pub(super) warps: usize,
    /// The places that stay with a warp: 16 or 32.
    pub(super) warp_rows: usize,
    /// The streaming places that a warp multiplies at a time. It passes over a step that none of its own places meet.
    pub(super) step: usize,
    /// The streaming places of one stage.
    pub(super) lines: usize,
    pub(super) stages: usize,
    /// Whether the rows that stay do so in registers.
    pub(super) holds_rows: bool,
}

impl Variant {
    pub(super) fn new(
        pass: Pass,
        value: DType,
        width: usize,
        is_aligned: bool,
        architecture: Architecture,
        usual_len: usize,
    ) -> Self {
        let architecture = architecture.min(Architecture::Sm80);
        let has_cores = has_tensor_cores(value, architecture);
        let tile = match (has_cores, usual_len >= LONG_GROUP) {
            (true, true) => Tile::for_long_groups(pass, width),
            (true, false) => Tile::for_short_groups(width),
            (false, _) => Tile::for_plain_arithmetic(width * value.sum().bytes()),
        };
        let mut variant = Self { pass, value, width, is_aligned, architecture, tile };
        let room = SHARED_BYTES[usize::from(architecture > Architecture::Sm75)];
        while variant.shared_bytes() > room {
            variant.tile = variant.tile.smaller(if has_cores { 16 } else { 8 });
        }
        variant
    }

    /// A row in shared memory: whole steps of 16 channels, and one chunk more, which spreads the rows over the banks.
    pub(super) fn line_bytes(&self) -> usize {
        self.width.next_multiple_of(16) * self.value.bytes() + 16
    }

    /// Two arrays of rows, and for the keys' pass two sums beside each.
    pub(super) fn stage_bytes(&self) -> usize {
        let sums = if self.pass == Pass::ForKeys { 2 * self.value.sum().bytes() } else { 0 };
        self.tile.lines * (2 * self.line_bytes() + sums)
    }

    pub(super) fn shared_bytes(&self) -> usize {
        let staying = if self.pass == Pass::Forward { 1 } else { 2 };
        staying * self.tile.rows() * self.line_bytes() + self.tile.stages * self.stage_bytes()
    }
}

pub(super) fn has_tensor_cores(value: DType, architecture: Architecture) -> bool {
    value == DType::F16 || (value == DType::Bf16 && architecture > Architecture::Sm75)
}

impl Tile {
    /// Each streaming row is used for as many staying ones as the registers hold sums for.
    fn for_long_groups(pass: Pass, width: usize) -> Self {
        let usual =
            Self { warps: 4, warp_rows: 32, step: 32, lines: 64, stages: 2, holds_rows: true };
        match (width, pass) {
            (..=16, Pass::Forward) => Self { lines: 128, ..usual },
            (..=32, _) | (..=64, Pass::ForQueries) => usual,
            (..=64, Pass::Forward) => Self { step: 64, ..usual },
            (..=64, Pass::ForKeys) => Self { holds_rows: false, ..usual },
            (..=128, Pass::Forward) => Self { lines: 32, holds_rows: false, ..usual },
            _ => Self { warp_rows: 16, lines: 32, holds_rows: false, ..usual },
        }
    }

    /// A block is over after a stage or two, so it asks for those at once, and leaves room for many other blocks.
    fn for_short_groups(width: usize) -> Self {
        let usual = Self {
            warps: 4,
            warp_rows: 16,
            step: 16,
            lines: 32,
            stages: 3,
            holds_rows: width <= 64,
        };
        if width <= 32 { Self { lines: 64, ..usual } } else { usual }
    }

    fn for_plain_arithmetic(head_bytes: usize) -> Self {
        let usual =
            Self { warps: 4, warp_rows: 16, step: 16, lines: 32, stages: 2, holds_rows: false };
        if head_bytes <= 128 { Self { warp_rows: 32, ..usual } } else { usual }
    }

    /// The next best that takes less shared memory.
    fn smaller(self, least_step: usize) -> Self {
        match self {
            Self { stages: 3.., .. } => Self { stages: 2, ..self },
            Self { lines, .. } if lines > least_step => {
                Self { lines: lines / 2, step: self.step.min(lines / 2), ..self }
            }
            Self { warps: 2.., .. } => Self { warps: self.warps / 2, ..self },
            Self { stages: 2, .. } => Self { stages: 1, ..self },
            _ => unreachable!("the widest head fits one stage"),
        }
    }

    /// The places that stay with a block.
    pub(super) fn rows(&self) -> usize {
        self.warps * self.warp_rows
    }
}
