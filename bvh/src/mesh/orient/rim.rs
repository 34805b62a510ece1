//! The edges of an oriented mesh that do not cancel. The twin of `rim.cuh`, which gives the reasoning.

use std::f32::consts::TAU;

use bytemuck::{Pod, Zeroable};
use cuscratch_alloc::{AnyContext, Error, Offsets, Result};
use cuscratch_kernel::internal::on_host;
use cuscratch_kernel::{PtrMut, Source, device_struct};
use glam::{Vec2, Vec3};

use super::Summary;
use crate::{AnyArray, blank};

/// A member with more has no list of them.
pub(super) const MOST_RIM_EDGES: usize = 4096;
/// A member is too tangled if it has more than so many tangles, and more than one for every so many faces. A real
/// surface's grow only as the root of its faces.
const MOST_TANGLES: [[usize; 2]; 2] = [[64, 4], [4096, 16]];
/// A unit vector that no mesh favours.
const AWAY: [f32; 3] = [12.0 / 49.0, 24.0 / 49.0, 41.0 / 49.0];

device_struct! {
    /// A [`Rim`].
    #[derive(Clone, Copy, Pod, Zeroable)]
    pub struct DeviceRim {
        edges: PtrMut<[[f32; 3]; 2]>,
        summaries: PtrMut<Summary>,
    }
}

/// For each member, the edges that its faces run along more often one way than the other.
pub struct Rim {
    /// Their ends, in the order of the faces, from each member's [`Self::start`].
    pub(super) edges: AnyArray<[[f32; 3]; 2]>,
    pub(super) summaries: AnyArray<Summary>,
    faces: Offsets,
}

impl Rim {
    /// Adds `refined_winding` to a source that has the tree.
    pub fn source(base: Source) -> Source {
        base.declare::<DeviceRim>()
            .constant("MOST_RIM_EDGES", MOST_RIM_EDGES as u32)
            .constant("AWAY_X", AWAY[0])
            .constant("AWAY_Y", AWAY[1])
            .constant("AWAY_Z", AWAY[2])
            .code("rim.cuh", include_str!("rim.cuh"))
    }

    pub(super) fn new(cx: &AnyContext, faces: &Offsets) -> Result<Self> {
        Ok(Self {
            edges: blank(cx.scratch(), Self::start(faces, faces.members()))?,
            summaries: blank(cx.scratch(), faces.members())?,
            faces: faces.clone(),
        })
    }

    pub(super) fn start(faces: &Offsets, member: usize) -> usize {
        (3 * faces.as_slice()[member]).min(MOST_RIM_EDGES * member)
    }

    /// It borrows nothing.
    pub fn on_device(&self) -> DeviceRim {
        DeviceRim {
            edges: PtrMut::at(self.edges.device_ptr()),
            summaries: PtrMut::at(self.summaries.device_ptr()),
        }
    }

    /// Fails if a member's faces are so tangled that its winding numbers are noise. It waits for the host.
    pub fn check(&self) -> Result<()> {
        let summaries = on_host(self.summaries.view())?;
        let is_tangled = |(summary, faces): (&Summary, std::ops::Range<usize>)| {
            MOST_TANGLES
                .iter()
                .any(|&[most, each]| summary.tangles as usize > most.max(faces.len() / each))
        };
        summaries.iter().zip(self.faces.ranges()).position(is_tangled).map_or(Ok(()), |member| {
            let reason = format!(
                "those of member {member} bound no solid: they meet in odd numbers at many edges, and close \
                 no cells, as the faces of a volume mesh may; export its surface alone"
            );
            Err(Error::invalid("triangles", reason))
        })
    }

    /// On the host.
    pub fn is_listed(&self, member: usize) -> bool {
        self.summaries.host()[member].rim_edges as usize <= MOST_RIM_EDGES
    }

    /// On the host: the winding number at `query`, from one that is right to within a half. It is exact if the
    /// member's rim is listed, and else `rough`.
    pub fn refined_winding(&self, member: usize, query: Vec3, rough: f32) -> f32 {
        if !self.is_listed(member) {
            return rough;
        }
        let (len, away) = (self.summaries.host()[member].rim_edges as usize, Vec3::from(AWAY));
        let edges = &self.edges.host()[Self::start(&self.faces, member)..][..len];
        let turns = edges.iter().map(|ends| {
            let [a, b] = ends.map(|end| (Vec3::from(end) - query).normalize_or_zero() + away);
            Vec2::new(a.dot(b), away.dot(a.cross(b))).normalize_or(Vec2::X)
        });
        let fraction = turns.fold(Vec2::X, Vec2::rotate).to_angle() / TAU;
        fraction + (rough - fraction).round()
    }
}
