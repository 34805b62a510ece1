//! What all layers have in common, and chains of them.

use std::fmt::{self, Debug};

use cuscratch_alloc::Result;
use tch::{Tensor, nn};

use super::SparseTensor;

/// A layer that is the same in training and in evaluation, like [`nn::Module`].
pub trait SparseModule: Debug + Send {
    /// Its result for `x`.
    fn forward(&self, x: &SparseTensor) -> Result<SparseTensor>;
}

/// Any layer, like [`nn::ModuleT`].
pub trait SparseModuleT: Debug + Send {
    /// Its result for `x`, in training or in evaluation.
    fn forward_t(&self, x: &SparseTensor, train: bool) -> Result<SparseTensor>;
}

impl<M: SparseModule> SparseModuleT for M {
    fn forward_t(&self, x: &SparseTensor, _: bool) -> Result<SparseTensor> {
        self.forward(x)
    }
}

/// Applying layers.
impl SparseTensor {
    /// The result of `layer`.
    pub fn apply(&self, layer: &(impl SparseModule + ?Sized)) -> Result<Self> {
        layer.forward(self)
    }

    /// The result of `layer`, in training or in evaluation.
    pub fn apply_t(&self, layer: &(impl SparseModuleT + ?Sized), train: bool) -> Result<Self> {
        layer.forward_t(self, train)
    }
}

/// Layers that run one after another. Made by [`seq`].
#[derive(Debug, Default)]
#[must_use]
pub struct Sequential(Vec<Box<dyn SparseModuleT>>);

/// A chain with no layers yet.
pub fn seq() -> Sequential {
    Sequential::default()
}

impl Sequential {
    /// Appends a sparse layer.
    #[expect(clippy::should_implement_trait, reason = "tch's has this name")]
    pub fn add(mut self, layer: impl SparseModuleT + 'static) -> Self {
        self.0.push(Box::new(layer));
        self
    }

    /// Appends one of tch's own layers, for the `(V, C)` features.
    pub fn add_dense(self, layer: impl nn::ModuleT + 'static) -> Self {
        self.add(OnFeatures(layer))
    }

    /// Appends a function of the `(V, C)` features.
    pub fn add_fn(self, change: impl Fn(&Tensor) -> Tensor + Send + 'static) -> Self {
        self.add_dense(nn::func(change))
    }
}

impl SparseModuleT for Sequential {
    fn forward_t(&self, x: &SparseTensor, train: bool) -> Result<SparseTensor> {
        self.0.iter().try_fold(x.shallow_clone(), |x, layer| layer.forward_t(&x, train))
    }
}

struct OnFeatures<M>(M);

impl<M: Debug> Debug for OnFeatures<M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl<M: nn::ModuleT> SparseModuleT for OnFeatures<M> {
    fn forward_t(&self, x: &SparseTensor, train: bool) -> Result<SparseTensor> {
        x.map(|features| self.0.forward_t(features, train))
    }
}
