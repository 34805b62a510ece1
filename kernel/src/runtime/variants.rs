//! Programs that are compiled for a type, a tile or an architecture.

use parking_lot::RwLock;

use super::program::{Kernels, Program, assert_compiles};
use super::source::Source;

/// A [`Program`] for each value of `V`, made and compiled on first use. Keep it in a `static`.
pub struct Variants<V, K: 'static> {
    name: &'static str,
    source: fn(V) -> Source,
    made: RwLock<Vec<(V, &'static Program<K>)>>,
}

impl<V: Copy + PartialEq, K: Kernels> Variants<V, K> {
    /// Programs that errors call `name`.
    pub const fn new(name: &'static str, source: fn(V) -> Source) -> Self {
        Self { name, source, made: RwLock::new(Vec::new()) }
    }

    /// The program for `variant`. It lasts as long as the process, so there must be few of them.
    pub fn get(&self, variant: V) -> &'static Program<K> {
        let find = |made: &[(V, _)]| made.iter().find(|made| made.0 == variant).map(|made| made.1);
        if let Some(program) = find(&self.made.read()) {
            return program;
        }
        let mut made = self.made.write();
        find(&made).unwrap_or_else(|| {
            let program = Box::leak(Box::new(Program::of(self.name, (self.source)(variant))));
            made.push((variant, program));
            program
        })
    }

    /// For tests: [`assert_compiles`] for each distinct one of `variants`.
    pub fn assert_compile(&self, variants: impl IntoIterator<Item = V>) {
        let mut seen = Vec::new();
        for variant in variants {
            if !seen.contains(&variant) {
                seen.push(variant);
                assert_compiles(self.get(variant));
            }
        }
        assert!(!seen.is_empty(), "{} has no variants", self.name);
    }
}
