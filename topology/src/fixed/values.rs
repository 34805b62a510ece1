//! The operators on rows that need no count on the host.

use bytemuck::Pod;
use cuscratch_alloc::{Buffer, Context, Features, Ragged, Result, ScratchBuffer, Stream};

use super::FixedGrids;
use crate::{GridBinding, Grouped, Point, Pooled, Reduction, SampleOptions};

/// None of these checks values, since that would wait. A point that is not finite meets no voxel.
impl FixedGrids {
    /// As [`lookup`](crate::lookup).
    pub fn lookup<'a, S: ScratchBuffer, O: ScratchBuffer>(
        &self,
        cx: &Context<S, O>,
        ijk: impl Into<Ragged<'a, [i32; 3]>>,
    ) -> Result<Buffer<i64, O>> {
        crate::lookup(cx, self.used_on(cx.stream()), ijk)
    }

    /// As [`lookup_points`](crate::lookup_points).
    pub fn lookup_points<'a, P: Point, S: ScratchBuffer, O: ScratchBuffer>(
        &self,
        cx: &Context<S, O>,
        points: impl Into<Ragged<'a, P>>,
    ) -> Result<Buffer<i64, O>> {
        crate::lookup_points(cx, self.used_on(cx.stream()), points)
    }

    /// As [`inject`](crate::inject), from the rows of `source` to this batch's.
    pub fn inject_from<T: Pod, S: ScratchBuffer, O: ScratchBuffer>(
        &self,
        cx: &Context<S, O>,
        source: &FixedGrids,
        features: Features<'_, T>,
        fill: T,
    ) -> Result<Buffer<T, O>> {
        crate::inject(cx, source.used_on(cx.stream()), self.used_on(cx.stream()), features, fill)
    }

    /// As [`sample_with`](crate::sample_with).
    pub fn sample<'a, P: Point, S: ScratchBuffer, O: ScratchBuffer>(
        &self,
        cx: &Context<S, O>,
        points: impl Into<Ragged<'a, P>>,
        features: Features<'_>,
        options: SampleOptions,
    ) -> Result<Buffer<f32, O>> {
        crate::sample_with(
            &cx.with_value_checks(false),
            self.used_on(cx.stream()),
            points,
            features,
            options,
        )
    }

    /// As [`splat_with`](crate::splat_with).
    pub fn splat<'a, P: Point, S: ScratchBuffer, O: ScratchBuffer>(
        &self,
        cx: &Context<S, O>,
        points: impl Into<Ragged<'a, P>>,
        features: Features<'_>,
        options: SampleOptions,
    ) -> Result<Buffer<f32, O>> {
        crate::splat_with(
            &cx.with_value_checks(false),
            self.used_on(cx.stream()),
            points,
            features,
            options,
        )
    }

    /// As [`pool`](crate::pool).
    pub fn pool<'a, P: Point, S: ScratchBuffer, O: ScratchBuffer>(
        &self,
        cx: &Context<S, O>,
        points: impl Into<Ragged<'a, P>>,
        features: Features<'_>,
        reduction: Reduction,
    ) -> Result<Pooled<O>> {
        crate::pool(
            &cx.with_value_checks(false),
            self.used_on(cx.stream()),
            points,
            features,
            reduction,
        )
    }

    /// As [`group_points`](crate::group_points).
    pub fn group_points<'a, P: Point, S: ScratchBuffer, O: ScratchBuffer>(
        &self,
        cx: &Context<S, O>,
        points: impl Into<Ragged<'a, P>>,
    ) -> Result<Grouped<O>> {
        crate::group_points(&cx.with_value_checks(false), self.used_on(cx.stream()), points)
    }

    /// As [`Grids::bind`](crate::Grids::bind). The view is the same after every rebuild.
    pub fn bind<'a>(&'a self, stream: &'a Stream) -> Result<GridBinding<'a>> {
        self.used_on(stream).bind(stream)
    }
}
