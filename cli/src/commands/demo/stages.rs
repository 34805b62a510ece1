//! The demo's table.

use anyhow::Result;
use bytemuck::Pod;
use cuscratch::AnyBuffer;
use cuscratch::prelude::*;
use cuscratch::surface::{Band, Isosurface};
use cuscratch::topology::Rasterized;
use cuscratch::vbm::BlockManager;

use crate::report::Report;
use crate::runner::{CliContext, Runner};

/// Times each stage under one allocator, and adds its row to the table.
pub(super) struct Stages<'a> {
    pub(super) runner: Runner,
    pub(super) allocator: Option<String>,
    pub(super) rows: &'a mut Vec<Report>,
}

impl Stages<'_> {
    pub(super) fn run<T: Output>(
        &mut self,
        name: &str,
        work: impl Fn(&CliContext) -> cuscratch::Result<T>,
    ) -> Result<T> {
        let timed = self.runner.time(work)?;
        let (rows, bytes) = timed.result.rows_and_bytes();
        let row = Report::default().with("allocator", self.allocator.clone()).with("stage", name);
        self.rows.push(row.with("count", rows).and(timed.report(bytes)));
        Ok(timed.result)
    }
}

pub(super) trait Output {
    fn rows_and_bytes(&self) -> (usize, usize);
}

impl Output for GridBatch<AnyBuffer> {
    fn rows_and_bytes(&self) -> (usize, usize) {
        (self.voxel_count(), self.bytes().len())
    }
}

impl<T: Pod> Output for Buffer<T, AnyBuffer> {
    fn rows_and_bytes(&self) -> (usize, usize) {
        (self.len(), self.len() * size_of::<T>())
    }
}

impl Output for Rasterized<AnyBuffer> {
    fn rows_and_bytes(&self) -> (usize, usize) {
        let (rows, bytes) = self.distances.rows_and_bytes();
        (rows, bytes + self.grids.bytes().len())
    }
}

impl Output for Band<AnyBuffer> {
    fn rows_and_bytes(&self) -> (usize, usize) {
        (self.distances.len(), self.distances.rows_and_bytes().1 + self.grids.bytes().len())
    }
}

impl Output for Isosurface<[f32; 3], AnyBuffer> {
    fn rows_and_bytes(&self) -> (usize, usize) {
        (self.triangles.len(), self.triangles.rows_and_bytes().1 + self.vertices.rows_and_bytes().1)
    }
}

impl Output for BlockManager<AnyBuffer> {
    fn rows_and_bytes(&self) -> (usize, usize) {
        (self.rows().len(), 4 * self.first_leaf_ids().len() + 8 * self.jump_map().len())
    }
}
