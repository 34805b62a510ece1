//! What a caller can choose about sampling.

use cuscratch_alloc::{Error, Offsets, Result};
use cuscratch_kernel::internal::check_len;
use derive_setters::Setters;

/// Settings of [`fps`](crate::fps).
#[derive(Clone, Copy, Debug, Default, Setters)]
#[setters(prefix = "with_")]
#[non_exhaustive]
pub struct FpsOptions<'a> {
    /// The first anchor of each member.
    pub start: Start<'a>,
    /// How the others are found.
    pub mode: FpsMode,
    /// Count indices through the whole batch's points, and anchors' numbers through all its anchors,
    /// so that they index packed arrays.
    #[setters(bool)]
    pub packed_indices: bool,
    /// Let a member with fewer points than its count give all that it has. By default that is an error.
    #[setters(bool)]
    pub allow_fewer: bool,
}

/// The first anchor. The default is the point with the index 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Start<'a> {
    /// The point with this index in its member.
    Index(usize),
    /// The point nearest to the centre of its member's box, or the lowest index among several.
    Center,
    /// An index for each member, as training draws at random. That of an empty member does not matter.
    Each(&'a [usize]),
}

impl Start<'_> {
    /// `None` if the points decide.
    pub(super) fn index_in(self, member: usize) -> Option<usize> {
        match self {
            Self::Index(index) => Some(index),
            Self::Center => None,
            Self::Each(indices) => Some(indices[member]),
        }
    }
}

impl Default for Start<'_> {
    fn default() -> Self {
        Self::Index(0)
    }
}

/// How anchors are found. The exact modes give the same result.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub enum FpsMode {
    /// Exact, and the fastest on large members: it visits only the points near each anchor, and a
    /// GPU settles many anchors at once.
    #[default]
    ExactBucketed,
    /// Exact, by visiting every point for every anchor.
    ExactFullScan,
    /// Faster on a GPU, by anchors that are short of the farthest. All other fields are exact for the anchors that it picks.
    ///
    /// With the default settings, the greatest distance to an anchor grows by less than a tenth.
    ///
    /// The CPU picks the exact anchors, and so does a GPU for a member of up to 4,096 points, of fewer than 1,024 anchors, or
    /// whose points are evenly spaced, as on a lattice.
    ApproxBucketed(Approximation),
}

/// Settings of [`FpsMode::ApproxBucketed`], as torchbvh has them.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Approximation {
    /// From 1 to 8, and 4 by default. With 1 the anchors are exact, and otherwise a round takes any number.
    pub r: usize,
    /// It is only checked: `r * c` is from 1 to 32. The default is 2.
    pub c: usize,
    /// A point becomes an anchor unless a better one lies within this share of its squared distance to the anchors. It is 0 or more,
    /// and 0.25 by default. Less than 0.1 counts as that, and from 1 on the anchors are exact.
    pub alpha: f32,
}

impl Default for Approximation {
    fn default() -> Self {
        Self::new(4, 2, 0.25)
    }
}

impl Approximation {
    /// With these settings, which [`fps`](crate::fps) checks.
    pub fn new(r: usize, c: usize, alpha: f32) -> Self {
        Self { r, c, alpha }
    }

    fn check(self) -> Result<()> {
        let Self { r, c, alpha } = self;
        if !(1..=8).contains(&r) {
            Err(Error::invalid("r", format!("{r} is not from 1 to 8")))
        } else if !(1..=32 / r).contains(&c) {
            Err(Error::invalid("c", format!("{c} is not from 1 to 32 / r")))
        } else if alpha.is_nan() || alpha < 0.0 {
            Err(Error::invalid("alpha", format!("{alpha} is not 0 or more")))
        } else {
            Ok(())
        }
    }
}

/// Less would settle nearly every bucket's farthest point at once.
const LEAST_SHARE: f32 = 0.1;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Method {
    /// Every anchor visits every point.
    Scan,
    /// A point has rivals within this share of its squared distance. It is 1 for the exact anchors.
    Buckets { share: f32 },
}

impl FpsMode {
    /// Fails if the settings are out of range.
    pub(super) fn method(self) -> Result<Method> {
        let share = match self {
            Self::ExactFullScan => return Ok(Method::Scan),
            Self::ExactBucketed => 1.0,
            Self::ApproxBucketed(settings) => {
                settings.check()?;
                if settings.r == 1 { 1.0 } else { settings.alpha.clamp(LEAST_SHARE, 1.0) }
            }
        };
        Ok(Method::Buckets { share })
    }
}

/// How many anchors to pick: one number for all members, or a slice with one for each.
#[derive(Clone, Copy, Debug)]
pub struct Counts<'a>(Given<'a>);

#[derive(Clone, Copy, Debug)]
enum Given<'a> {
    All(usize),
    Each(&'a [usize]),
}

impl From<usize> for Counts<'_> {
    fn from(count: usize) -> Self {
        Self(Given::All(count))
    }
}

impl<'a, T: AsRef<[usize]> + ?Sized> From<&'a T> for Counts<'a> {
    fn from(counts: &'a T) -> Self {
        Self(Given::Each(counts.as_ref()))
    }
}

impl Counts<'_> {
    /// The anchors' offsets, if each member of `points` has that many, and its start.
    pub(super) fn offsets(self, points: &Offsets, options: FpsOptions<'_>) -> Result<Offsets> {
        let members = points.members();
        if let Given::Each(counts) = self.0
            && counts.len() != members
        {
            let reason = format!("there are {} for {members} members", counts.len());
            return Err(Error::invalid("counts", reason));
        }
        if let Start::Each(indices) = options.start {
            check_len("start", indices.len(), &[members])?;
        }
        let count_of = |member: usize| {
            let ends = &points.as_slice()[member..];
            let count = match self.0 {
                Given::All(count) => count,
                Given::Each(counts) => counts[member],
            };
            if options.allow_fewer { count.min(ends[1] - ends[0]) } else { count }
        };
        for (member, len) in points.ranges().map(|rows| rows.len()).enumerate() {
            let count = count_of(member);
            if !(len.min(1)..=len).contains(&count) {
                let reason = format!("member {member} has {len} points, and cannot give {count}");
                return Err(Error::invalid("counts", reason));
            }
            if let Some(index) = options.start.index_in(member)
                && (1..=index).contains(&len)
            {
                let reason = format!("member {member} has {len} points, and no index {index}");
                return Err(Error::invalid("start", reason));
            }
        }
        Offsets::from_counts((0..members).map(count_of))
    }
}
