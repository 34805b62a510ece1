//! Grids with a value for each voxel, as both back ends read them.

use cuscratch_kernel::DType;
use std::array;

use bytemuck::{Pod, Zeroable};
use cuscratch_alloc::internal::Staged;
use cuscratch_alloc::{AnyContext, Fenced, Result, Stream, View};
use cuscratch_bvh::internal::vectors_source;
use cuscratch_kernel::internal::{check_len, upload_words};
use cuscratch_kernel::{Ptr, Source, device_struct};
use cuscratch_topology::internal::tree::{self, Directory, Leaf, Mask, set_bits};
use cuscratch_topology::{Grids, Transform};
use glam::{DMat3, DVec3};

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
        let all = Vec::from_iter(transforms.iter().map(Self::of));
        let table = upload_words(cx, bytemuck::cast_slice(&all).to_vec())?;
        Ok((Ptr::at(table.device_ptr()), table))
    }

    pub(crate) fn origin(&self) -> DVec3 {
        self.origin.into()
    }

    /// From voxels to the world.
    pub(crate) fn steps(&self) -> DMat3 {
        DMat3::from_cols_array_2d(&self.steps)
    }

    pub(crate) fn inverse(&self) -> DMat3 {
        DMat3::from_cols_array_2d(&self.inverse).transpose()
    }
}

/// On the host: a row of three f32 or f64.
pub(crate) fn load_position(rows: &[u8], dtype: DType, row: usize) -> DVec3 {
    match dtype {
        DType::F64 => bytemuck::cast_slice::<_, [f64; 3]>(rows)[row].into(),
        _ => bytemuck::cast_slice::<_, [f32; 3]>(rows)[row].map(f64::from).into(),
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

    /// On the host.
    pub(crate) fn value_in(&self, member: usize, leaf: &Leaf, offset: usize) -> Option<f32> {
        Some(self.values.host()[self.grids.tree(member).first_row(leaf) + leaf.rank_of(offset)?])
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
