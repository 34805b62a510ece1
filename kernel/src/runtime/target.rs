//! What code is compiled for, and what it needs.

/// The instruction sets that kernels tell apart.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Architecture {
    /// What every supported card has.
    #[default]
    Sm75,
    /// Adds asynchronous copies, and products of bf16 and TF32 on tensor cores.
    Sm80,
    /// Adds products by warp groups. Hopper alone has them.
    Sm90a,
}

/// What a compiler makes for some card.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Target {
    /// Machine code for this compute capability, which spares the driver from compiling.
    Cubin((u32, u32)),
    /// PTX for an older capability than the card's, which the driver finishes.
    Ptx((u32, u32)),
}

impl Target {
    /// Whether its code has the wait in `await_earlier_kernels`.
    pub(crate) fn can_overlap(self) -> bool {
        matches!(self, Self::Cubin((9.., _)) | Self::Ptx((9.., _)))
    }

    /// The most that code for it may use.
    pub(crate) fn architecture(self) -> Architecture {
        match self {
            Self::Cubin((9, 0)) => Architecture::Sm90a,
            Self::Cubin((8.., _)) | Self::Ptx((8.., _)) => Architecture::Sm80,
            _ => Architecture::Sm75,
        }
    }

    /// NVRTC's option for code that needs `needed`.
    pub(crate) fn option(self, needed: Architecture) -> String {
        let suffix = if needed == Architecture::Sm90a { "a" } else { "" };
        match self {
            Self::Cubin((major, minor)) => format!("--gpu-architecture=sm_{major}{minor}{suffix}"),
            Self::Ptx((major, minor)) => format!("--gpu-architecture=compute_{major}{minor}"),
        }
    }
}
