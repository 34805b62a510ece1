//! Where the members of a ragged batch start.

use std::ops::Range;
use std::sync::Arc;

use crate::host_memory::host_memory;
use crate::{Error, Result};

/// Where each member's rows start, and where the last one's end. Checked once, and cheap to clone.
/// There are at most 2^31 - 1 members.
///
/// ```
/// # use cuscratch_base::Offsets;
/// let offsets = Offsets::new([0, 0, 2, 5])?;
/// assert_eq!(offsets, Offsets::from_counts([0, 2, 3])?);
/// assert_eq!(offsets.ranges().collect::<Vec<_>>(), [0..0, 0..2, 2..5]);
/// # Ok::<(), cuscratch_base::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Offsets(Arc<Vec<usize>>);

/// Collects entries. Too many are refused, at once if the iterator knows how many it has.
fn collect(entries: impl Iterator<Item = Result<usize>>) -> Result<Vec<usize>> {
    let make_room = |list: &mut Vec<usize>, len: usize| {
        if len > Offsets::MAX_MEMBERS + 1 {
            return Err(Error::invalid("offsets", "a batch has at most 2^31 - 1 members"));
        }
        let bytes = len * size_of::<usize>();
        let has_room = bytes as u64 <= host_memory() && list.try_reserve(len - list.len()).is_ok();
        has_room.then_some(()).ok_or(Error::out_of_memory(bytes))
    };
    let mut list = Vec::new();
    make_room(&mut list, entries.size_hint().0)?;
    for entry in entries {
        let len = list.len() + 1;
        make_room(&mut list, len)?;
        list.push(entry?);
    }
    Ok(list)
}

impl Offsets {
    const MAX_MEMBERS: usize = i32::MAX as usize;

    /// Checks that `offsets` start at 0 and never decrease. The error names the entry.
    pub fn new(offsets: impl IntoIterator<Item = usize>) -> Result<Self> {
        let offsets = collect(offsets.into_iter().map(Ok))?;
        let fault = match offsets.first() {
            None => Some("entry 0 is missing; it must be 0".to_owned()),
            Some(&first @ 1..) => Some(format!("entry 0 is {first}; it must be 0")),
            Some(0) => (1..offsets.len()).find(|&i| offsets[i] < offsets[i - 1]).map(|i| {
                format!("entry {i} is {}, less than the {} before it", offsets[i], offsets[i - 1])
            }),
        };
        fault.map_or(Ok(Self(offsets.into())), |reason| Err(Error::invalid("offsets", reason)))
    }

    /// From each member's number of rows.
    pub fn from_counts(counts: impl IntoIterator<Item = usize>) -> Result<Self> {
        let mut end = 0usize;
        let entries = [0].into_iter().chain(counts).map(|count| {
            end = end
                .checked_add(count)
                .ok_or_else(|| Error::invalid("counts", "their sum overflows"))?;
            Ok(end)
        });
        Ok(Self(collect(entries)?.into()))
    }

    /// For `members` members of `rows` rows each.
    pub fn uniform(members: usize, rows: usize) -> Result<Self> {
        Self::from_counts(std::iter::repeat_n(rows, members))
    }

    /// The number of members.
    pub fn members(&self) -> usize {
        self.0.len() - 1
    }

    /// Fails, naming `argument`, unless these make as many members as `owner` has.
    #[doc(hidden)]
    pub fn check_members(&self, argument: &'static str, owner: &str, members: usize) -> Result<()> {
        let reason = match self.members() {
            given if given == members => return Ok(()),
            1 => format!(
                "they make 1 member, and {owner} has {members}; pass a batch with its offsets"
            ),
            given => format!("they make {given} members, and {owner} has {members}"),
        };
        Err(Error::invalid(argument, reason))
    }

    /// The number of rows of all members.
    pub fn total(&self) -> usize {
        self.0[self.members()]
    }

    /// Each member's rows.
    pub fn ranges(&self) -> impl ExactSizeIterator<Item = Range<usize>> + '_ {
        self.0.windows(2).map(|pair| pair[0]..pair[1])
    }

    /// All entries: one more than there are members.
    pub fn as_slice(&self) -> &[usize] {
        &self.0
    }
}
