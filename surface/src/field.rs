//! Grids with a value for each voxel, as both back ends read them.

use cuscratch_kernel::DType;
use std::array;

use bytemuck::{Pod, Zeroable, bytes_of};
use cuscratch_alloc::internal::Staged;
use cuscratch_alloc::{AnyContext, Fenced, Result, Stream, View};
use cuscratch_bvh::internal::vectors_source;
use cuscratch_kernel::internal::{check_len, find_non_finite, upload_words};
use cuscratch_kernel::{Launch, Ptr, Source, device_struct};
use cuscratch_topology::internal::tree::{self, Directory, Leaf, Mask, set_bits};
use cuscratch_topology::{Grids, Transform};
use glam::{DMat3, DVec3};

use crate::Coord;

device_struct! {
    /// A [`Field`].
    #[derive(Clone, Copy, Pod, Zeroable)]
    pub(crate) struct DeviceField {
        batch: Directory,
        values: Ptr<f32>,
        leaves: u64,
    }

    /// Where one member's voxels lie.
    #[derive(Clone, Copy, Pod, Zeroable)]
    pub(crate) struct Placement {
        origin: [f64; 3],
        /// From a voxel to the next along i, j and k.
        steps: [[f64; 3]; 3],
        /// The rows of the inverse map.
        inverse: [[f64; 3]; 3],
    }
}

/// Adds a field's side of a program to the grids' and the vectors'.
pub(crate) fn source(base: Source) -> Source {
    base.declare::<DeviceField>()
        .declare::<Placement>()
        .code("field.cuh", include_str!("field.cuh"))
}

/// What a program that needs no mesh starts with.
pub(crate) fn plain_source() -> Source {
    source(vectors_source(tree::source()))
}

impl Placement {
    pub(crate) fn of(transform: &Transform) -> Self {
        Self {
            origin: transform.origin(),
            steps: array::from_fn(|i| transform.axes()[i].map(|c| c * transform.voxel_size()[i])),
            inverse: bytemuck::cast(transform.inverse_matrix()),
        }
    }

    /// One for each of `transforms`. The table must outlive the launches.
    pub(crate) fn upload(
        cx: &AnyContext,
        transforms: &[Transform],
    ) -> Result<(Ptr<Self>, Staged<u64>)> {
        upload_table(cx, &Vec::from_iter(transforms.iter().map(Self::of)))
    }

    /// By a step among the voxels.
    pub(crate) fn moved_by(self, step: DVec3) -> Self {
        Self { origin: (self.origin() + self.steps() * step).into(), ..self }
    }

    pub(crate) fn origin(&self) -> DVec3 {
        self.origin.into()
    }

    /// From voxels to the world.
    pub(crate) fn steps(&self) -> DMat3 {
        DMat3::from_cols_array_2d(&self.steps)
    }

    /// On the host: writes a place in the world as a row of three f32 or f64.
    pub(crate) fn store(&self, index: DVec3, row: &mut [u8]) {
        let position = self.origin() + self.steps() * index;
        match row.len() {
            24 => row.copy_from_slice(bytes_of(&position)),
            _ => row.copy_from_slice(bytes_of(&position.as_vec3())),
        }
    }

    pub(crate) fn inverse(&self) -> DMat3 {
        DMat3::from_cols_array_2d(&self.inverse).transpose()
    }
}

/// Along the voxels' longest side, for each member.
pub(crate) fn voxel_sizes(grids: &Grids) -> Vec<f64> {
    grids.transforms().iter().map(|it| it.voxel_size().into_iter().fold(0.0, f64::max)).collect()
}

/// A small table in scratch, such as one with an entry for each member. It must outlive the launches.
pub fn upload_table<T: Pod>(cx: &AnyContext, entries: &[T]) -> Result<(Ptr<T>, Staged<u64>)> {
    let table = upload_words(cx, bytemuck::pod_collect_to_vec(entries))?;
    Ok((Ptr::at(table.device_ptr()), table))
}

/// On the host: a row of three f32 or f64.
pub(crate) fn load_position(rows: &[u8], dtype: DType, row: usize) -> DVec3 {
    match dtype {
        DType::F64 => bytemuck::cast_slice::<_, [f64; 3]>(rows)[row].into(),
        _ => bytemuck::cast_slice::<_, [f32; 3]>(rows)[row].map(f64::from).into(),
    }
}

/// Fails on the first row of three f32 or f64 that is not finite. On a GPU it copies them all, so it is for errors.
pub(crate) fn check_positions(
    argument: &'static str,
    rows: &Fenced<'_, u8>,
    dtype: DType,
) -> Result<()> {
    match dtype {
        DType::F64 => find_non_finite::<f64>(argument, rows.cast()?, 3),
        _ => find_non_finite::<f32>(argument, rows.cast()?, 3),
    }
}

/// Fenced grids and values.
pub(crate) struct Field<'a> {
    pub(crate) grids: &'a Grids,
    pub(crate) values: Fenced<'a, f32>,
    _fence: Fenced<'a, u8>,
}

impl<'a> Field<'a> {
    pub(crate) fn new(
        argument: &'static str,
        grids: &'a Grids,
        values: View<'a, f32>,
        stream: &'a Stream,
    ) -> Result<Self> {
        check_len(argument, values.len(), &[grids.voxel_count()])?;
        Ok(Self {
            grids,
            _fence: grids.fence("grids", stream)?,
            values: values.fence(argument, stream)?,
        })
    }

    pub(crate) fn on_device(&self) -> DeviceField {
        let (grids, values) = (self.grids, (&self.values).into());
        DeviceField {
            batch: grids.directory(0..grids.len()),
            values,
            leaves: grids.leaf_count() as u64,
        }
    }

    /// A warp for each leaf.
    pub(crate) fn by_leaf<'s>(&self, stream: &'s Stream, threads: u32) -> Launch<'s> {
        Launch::over(stream, 32 * self.grids.leaf_count(), threads)
    }

    /// On the host: each leaf of the batch, with its member.
    pub(crate) fn leaves(&self) -> Vec<(usize, &'a Leaf)> {
        let grids = self.grids;
        let of_member = |member| grids.tree(member).leaves.iter().map(move |leaf| (member, leaf));
        (0..grids.len()).flat_map(of_member).collect()
    }

    /// On the host.
    pub(crate) fn value_at(&self, member: usize, voxel: Coord) -> Option<f32> {
        Some(self.values.host()[self.grids.tree(member).find_row(voxel)?])
    }

    /// On the host: the active voxels of a leaf whose value passes `test`.
    pub(crate) fn mask_where(
        &self,
        member: usize,
        leaf: &Leaf,
        test: impl Fn(f32) -> bool,
    ) -> Mask {
        let (values, mut mask) =
            (&self.values.host()[self.grids.tree(member).first_row(leaf)..], Mask::default());
        for (offset, &value) in set_bits(&leaf.mask.planes).zip(values) {
            mask.planes[offset / 64] |= u64::from(test(value)) << (offset % 64);
        }
        mask
    }
}
