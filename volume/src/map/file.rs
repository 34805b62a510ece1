//! A map as a `.nvdb` file: float grids of its seen voxels, for each plane and then each member.

use std::array::from_fn;
use std::path::Path;

use cuscratch_alloc::{
    Allocator, AnyBuffer, AnyContext, Context, Error, Result, ScratchBuffer, Stream,
};
use cuscratch_topology::internal::tree::set_bits;
use cuscratch_topology::{GridBatch, Grids, LoadOptions};

use super::store::{DISTANCES, Entry, KEY_REACH, LEAF_VOXELS, NO_KEY, WEIGHTS, key_of, probe};
use super::{Map, MapOptions, State, export};

/// Those of the file's grids. The distances come first, where viewers look, and the weights' name holds the options and the version.
fn names_of(
    MapOptions { truncation, max_weight, channels }: MapOptions,
    version: u64,
) -> impl Iterator<Item = String> {
    let first = [
        "distance".to_owned(),
        format!("weight truncation={truncation} max_weight={max_weight} version={version}"),
    ];
    first.into_iter().chain((0..channels).map(|channel| format!("feature_{channel}")))
}

/// With the version, and the number of members.
fn options_in(names: &[String]) -> Option<(MapOptions, u64, usize)> {
    let members = names.iter().take_while(|name| *name == "distance").count();
    let (truncation, max_weight) =
        names.get(members)?.strip_prefix("weight truncation=")?.split_once(" max_weight=")?;
    let (max_weight, version) = max_weight.split_once(" version=")?;
    let version = version.parse().ok().filter(|&version| version < u64::MAX / 2)?;
    let channels = names.len().checked_div(members)?.checked_sub(2)?;
    let options = MapOptions {
        truncation: truncation.parse().ok()?,
        max_weight: max_weight.parse().ok()?,
        channels,
    };
    names_of(options, version)
        .flat_map(|name| vec![name; members])
        .eq(names.iter().cloned())
        .then_some((options, version, members))
}

impl<O: ScratchBuffer> Map<O> {
    /// Writes a `.nvdb` file, which appears whole or not at all.
    ///
    /// It holds float grids called `distance`, then the weights under a name that gives the options and the version, and then `feature_0` and so on.
    pub fn save<S: ScratchBuffer, R: ScratchBuffer>(
        &self,
        cx: &Context<S, R>,
        path: impl AsRef<Path>,
    ) -> Result<()> {
        self.state.write(&cx.erase(), path.as_ref())
    }

    /// Reads what [`Self::save`] wrote, on any device. Later frames then give the same bits as if the map had never been saved.
    ///
    /// The context serves as in [`Self::new`]. A file that is not a map is an [`Error::Format`].
    ///
    /// ```
    /// # use cuscratch_alloc::{Context, Stream};
    /// # use cuscratch_topology::Transform;
    /// # use cuscratch_volume::{Map, MapOptions, Pose, Scans};
    /// # let cx = Context::new(Stream::host());
    /// # let folder = tempfile::tempdir().unwrap();
    /// # let path = folder.path().join("map.nvdb");
    /// let mut map = Map::new(&cx, Transform::new(0.1, 0.0)?, MapOptions::default())?;
    /// map.fuse_scans(&cx, Scans::new(&[[5.0, 0.2, 0.0]], &[Pose::IDENTITY]))?;
    /// map.save(&cx, &path)?;
    /// assert_eq!(Map::load(&cx, &path)?.grid(&cx)?.distances.to_vec()?, map.grid(&cx)?.distances.to_vec()?);
    /// # Ok::<(), cuscratch_alloc::Error>(())
    /// ```
    pub fn load<S: ScratchBuffer>(cx: &Context<S, O>, path: impl AsRef<Path>) -> Result<Self> {
        State::read(&cx.output().erase(), cx.max_bytes(), path.as_ref()).map(Self::of)
    }
}

impl State {
    fn write(&self, cx: &AnyContext, path: &Path) -> Result<()> {
        let fused = export::since(&cx.with_output_in_scratch(), self, 0)?;
        let (features, channels) = (fused.features.to_vec()?, self.options.channels);
        let of_channel =
            |channel| Vec::from_iter(features.iter().skip(channel).step_by(channels).copied());
        let planes = [fused.distances.to_vec()?, fused.weights.to_vec()?]
            .into_iter()
            .chain((0..channels).map(of_channel));
        let (planes, backgrounds) = (
            Vec::from_iter(names_of(self.options, self.version).zip(planes)),
            vec![0.0; self.transforms.len()],
        );
        fused.grids.copy_to(&Context::new(Stream::host()))?.save_floats(
            path,
            &planes,
            &backgrounds,
            None,
        )
    }

    fn read(
        allocator: &Allocator<AnyBuffer>,
        max_bytes: Option<usize>,
        path: &Path,
    ) -> Result<Self> {
        let no_map = |reason: &dyn std::fmt::Display| {
            Error::format(Some(path.into()), format!("it is not a saved map: {reason}"))
        };
        let host = Context::new(Stream::host());
        let host = max_bytes.map_or(host.clone(), |bytes| host.with_max_bytes(bytes));
        let loaded = GridBatch::load_with(&host, path, LoadOptions::default().with_values())?;
        let (options, version, members) =
            options_in(&loaded.names).ok_or_else(|| no_map(&"its grids have other names"))?;
        let (grids, values) =
            (&loaded.grids, loaded.values.as_ref().map_or(&[][..], |values| values.host()));
        check_planes(grids, values, members, options).map_err(|reason| no_map(&reason))?;

        let mut map = Self::empty(&host.output().erase(), &grids.transforms()[..members], options)
            .map_err(|error| no_map(&error))?;
        for (home, member) in map.homes.iter_mut().zip(0..) {
            let bounds = grids.tree(member).member.census.bounds;
            let [low, high] = [bounds.min, bounds.max].map(|corner| corner.map(|c| c >> 3));
            if (0..3).any(|axis| high[axis] - low[axis] > 2 * KEY_REACH - 4) {
                return Err(no_map(&"it is wider than a map can be"));
            }
            *home = (low[0] <= high[0]).then(|| from_fn(|axis| low[axis].midpoint(high[axis])));
        }
        map.version = version.max(u64::from(grids.voxel_count() > 0));
        map.fill(grids, values)?;
        Ok(Self { store: map.store.moved_to(allocator)?, ..map })
    }

    /// On the host, into an empty map that has its homes.
    fn fill(&mut self, grids: &Grids, values: &[f32]) -> Result<()> {
        let members = self.transforms.len();
        let leaves =
            Vec::from_iter((0..members).flat_map(|member| {
                grids.tree(member).leaves.iter().map(move |leaf| (member, leaf))
            }));
        self.store.begin(&Stream::host(), leaves.len())?;
        self.store.commit(&Stream::host(), leaves.len())?;
        let ((table, slabs), rows) = (self.store.split(), grids.offsets().as_slice()[members]);
        for ((member, leaf), slot) in leaves.into_iter().zip(0..) {
            let home = self.homes[member].unwrap_or_default();
            let key = key_of(member, from_fn(|axis| leaf.at()[axis] - home[axis]));
            let at = probe(table, key, table.len())
                .filter(|_| key != NO_KEY)
                .expect("it is in reach, and the table has room");
            table[at] = Entry { key, changed: self.version, slot, ..table[at] };
            // SAFETY: each leaf has its own slot.
            let (own, first) = (unsafe { slabs.take(slot) }, grids.tree(member).first_row(leaf));
            for (plane, saved) in
                [DISTANCES, WEIGHTS].into_iter().chain(2..).zip(values.chunks(rows))
            {
                set_bits(&leaf.mask.planes)
                    .zip(&saved[first..])
                    .for_each(|(offset, &value)| own[plane * LEAF_VOXELS + offset] = value);
            }
        }
        Ok(())
    }
}

fn check_planes(
    grids: &Grids,
    values: &[f32],
    members: usize,
    options: MapOptions,
) -> Result<(), &'static str> {
    let voxels_of =
        |grid: usize| grids.tree(grid).leaves.iter().map(|leaf| (leaf.at(), leaf.mask.planes));
    let is_alike = |grid: usize| {
        grids.transforms()[grid] == grids.transforms()[grid % members]
            && voxels_of(grid).eq(voxels_of(grid % members))
    };
    let rows = grids.offsets().as_slice()[members];
    if !(members..grids.len()).all(is_alike) {
        Err("its grids do not all have the same voxels")
    } else if !values.iter().all(|value| value.is_finite()) {
        Err("a value is not finite")
    } else if !values[rows..2 * rows]
        .iter()
        .all(|weight| (1.0..=options.max_weight).contains(weight))
    {
        Err("a weight is out of range")
    } else {
        Ok(())
    }
}
