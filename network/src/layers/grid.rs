//! A shared batch of grids, and what layers have derived from it.

use std::fmt;
use std::ops::Deref;
use std::sync::{Arc, Weak};

use cuscratch_alloc::{AnyBuffer, Result, ScratchBuffer};
use cuscratch_topology::{ConvGeometry, GridBatch, Grids, Pass};
use parking_lot::Mutex;

use crate::{Grouping, Groups, KernelMap};

/// A [`GridBatch`] that clones share. It dereferences to [`Grids`].
///
/// The grids, kernel maps and groups that layers derive from it are kept for as long as it lives.
#[derive(Clone)]
pub struct Grid(Arc<Shared>);

/// A kernel map, after its target and its geometry.
type KeptMap = (Weak<Shared>, ConvGeometry, KernelMap<AnyBuffer>);

/// It owns only grids that were made after it, so no circle keeps any alive.
struct Shared {
    batch: GridBatch<AnyBuffer>,
    derived: Mutex<Vec<(Pass, Grid)>>,
    /// Those that have this grid as their source.
    maps: Mutex<Vec<KeptMap>>,
    groups: Mutex<Vec<(Grouping, Groups<AnyBuffer>)>>,
}

fn kept<K: PartialEq, V: Clone>(
    all: &Mutex<Vec<(K, V)>>,
    key: K,
    make: impl FnOnce() -> Result<V>,
) -> Result<V> {
    let mut all = all.lock();
    if let Some((_, value)) = all.iter().find(|(known, _)| *known == key) {
        return Ok(value.clone());
    }
    make().inspect(|value| all.push((key, value.clone())))
}

impl Grid {
    /// Whether the two are clones of one.
    pub fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    /// What `make` gave for this pass the first time.
    pub(crate) fn derived(&self, how: Pass, make: impl FnOnce() -> Result<Self>) -> Result<Self> {
        kept(&self.0.derived, how, make)
    }

    /// The same for groups.
    pub(crate) fn groups(
        &self,
        how: Grouping,
        make: impl FnOnce() -> Result<Groups<AnyBuffer>>,
    ) -> Result<Groups<AnyBuffer>> {
        kept(&self.0.groups, how, make)
    }

    /// What `make` gave for this target and geometry the first time.
    pub(crate) fn map_to(
        &self,
        target: &Self,
        geometry: ConvGeometry,
        make: impl FnOnce() -> Result<KernelMap<AnyBuffer>>,
    ) -> Result<KernelMap<AnyBuffer>> {
        let (mut maps, target) = (self.0.maps.lock(), Arc::downgrade(&target.0));
        if let Some((.., map)) =
            maps.iter().find(|(to, by, _)| to.ptr_eq(&target) && *by == geometry)
        {
            return Ok(map.clone());
        }
        maps.retain(|(to, ..)| to.strong_count() > 0);
        make().inspect(|map| maps.push((target, geometry, map.clone())))
    }
}

impl<O: ScratchBuffer> From<GridBatch<O>> for Grid {
    fn from(batch: GridBatch<O>) -> Self {
        let (derived, maps, groups) = Default::default();
        Self(Arc::new(Shared { batch: batch.erase(), derived, maps, groups }))
    }
}

impl Deref for Grid {
    type Target = Grids;

    fn deref(&self) -> &Grids {
        &self.0.batch
    }
}

impl fmt::Debug for Grid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (**self).fmt(f)
    }
}
