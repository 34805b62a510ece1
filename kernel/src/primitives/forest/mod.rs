//! Connected components. The twin of `forest.cuh`, which explains the links.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use crate::Source;

/// Trees of nodes that any number of threads join at once. A tree's root is its least node.
#[derive(Clone, Copy)]
pub struct Forest<'a>(&'a [AtomicU32]);

impl<'a> Forest<'a> {
    /// Adds the kernels' side.
    pub fn source(base: Source) -> Source {
        base.code("forest.cuh", include_str!("forest.cuh"))
    }

    /// One link for each node. They start as zeros.
    pub fn new(links: &'a mut [u32]) -> Self {
        // SAFETY: the two types have one layout, and the borrow is exclusive.
        Self(unsafe { &*(std::ptr::from_mut(links) as *const [AtomicU32]) })
    }

    /// The least node that `node` is joined to.
    pub fn root(self, mut node: usize) -> usize {
        let mut link = self.0[node].load(Relaxed);
        while link != 0 {
            let above = self.0[node - link as usize].load(Relaxed);
            if above != 0 {
                self.0[node].store(link + above, Relaxed);
            }
            (node, link) = (node - link as usize, above);
        }
        node
    }

    /// Makes one tree of those of `a` and `b`.
    pub fn join(self, mut a: usize, mut b: usize) {
        loop {
            (a, b) = (self.root(a), self.root(b));
            let link = a.abs_diff(b) as u32;
            if link == 0 || self.0[a.max(b)].compare_exchange(0, link, Relaxed, Relaxed).is_ok() {
                return;
            }
        }
    }
}
