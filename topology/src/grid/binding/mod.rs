//! A batch as the kernels of users see it.

use bytemuck::{Pod, Zeroable};
use cuscratch_alloc::cudarc::driver::DeviceRepr;
use cuscratch_alloc::{Fenced, Result, Stream};
use cuscratch_kernel::{Ptr, Source, device_struct};

use crate::{AnyGrids, tree};

device_struct! {
    /// The kernel argument that the functions of [`source`] read. Its fields are not public API.
    #[derive(Clone, Copy, Debug, Pod, Zeroable)]
    pub struct GridView {
        grid_bytes: Ptr<u8>,
        members: Ptr<u8>,
        member_count: u64,
    }
}

// SAFETY: it is plain data, with the layout that `source` declares.
unsafe impl DeviceRepr for GridView {}

/// `base`, and then functions with which a kernel finds its way in a batch of either kind:
///
/// ```cpp
/// namespace topology {
/// using Ijk = Array<i32, 3>;
/// using Vector = Array<f64, 3>;
///
/// u32 member_count(const GridView&);
/// u64 row_count(const GridView&);                       // of the voxels that there are now
/// u64 first_row(const GridView&, u32 member);
/// u64 end_row(const GridView&, u32 member);
/// i64 row_of(const GridView&, u32 member, Ijk voxel);   // -1 if it is not active
///
/// Vector to_index(const GridView&, u32 member, Vector world);   // centres are whole numbers
/// Vector to_world(const GridView&, u32 member, Vector index);
/// Ijk voxel_of(Vector index);                           // the one that holds it
/// }
/// ```
///
/// `base` is [`Source::new`], or `vbm::source()` to go from rows to voxels and their neighbours too.
/// A kernel takes a [`GridView`], from [`AnyGrids::bind`]. `examples/mpm` is a whole program.
pub fn source(base: Source) -> Source {
    base.with_namespace("topology::detail", tree::source())
        .declare::<GridView>()
        .code("topology.cuh", include_str!("topology.cuh"))
}

/// Keeps a batch safe to read on one stream. Made by [`AnyGrids::bind`].
#[must_use]
pub struct GridBinding<'a> {
    view: GridView,
    _fence: Fenced<'a, u8>,
}

impl GridBinding<'_> {
    /// The kernel argument. It is good for launches on the stream while this binding lives.
    pub fn view(&self) -> GridView {
        self.view
    }
}

impl AnyGrids {
    /// Readies the batch for kernels on `stream`. See [`source`]. The view of a batch of fixed
    /// capacity is the same after every rebuild.
    pub fn bind<'a>(&'a self, stream: &'a Stream) -> Result<GridBinding<'a>> {
        let directory = self.directory(0..self.len());
        let view = GridView {
            grid_bytes: directory.bytes,
            members: Ptr::at(directory.members.address()),
            member_count: directory.len,
        };
        Ok(GridBinding { view, _fence: self.fence("grids", stream)? })
    }
}
