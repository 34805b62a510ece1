//! Whether sums may be rounded differently from run to run.

/// What a GPU does where many threads add to one value. The CPU always gives the same bits.
///
/// Most operators make no such sums. Of those that do, `pool`, `splat`, and the gradients of
/// `sample`, MLS and displaced interpolation can sort their terms instead. That takes 16 bytes of
/// scratch for each of fewer than 2^30 terms, and one thread adds all those of a row. The gradients
/// of the chamfer distance, of marching cubes and of queries on a mesh cannot.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Determinism {
    /// All add by atomics, which is fastest.
    #[default]
    Off,
    /// Those that can give the same bits in every run do, and the others add by atomics.
    Preferred,
    /// The others fail with [`Error::Nondeterministic`](crate::Error::Nondeterministic).
    Required,
}
