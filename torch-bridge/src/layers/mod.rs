//! Layers for sparse networks, in the manner of [`tch::nn`].
//!
//! A [`SparseTensor`] is features on a grid. A layer is made by a function of a path, sizes and a
//! config, and keeps its variables in the `VarStore`. Layers build the grids and kernel maps that
//! they need, and keep them with the grid, so a model's code names none.
//!
//! ```
//! use cuscratch_topology::{Reduction, Transform};
//! use cuscratch_torch::Ops;
//! use cuscratch_torch::layers::{self, ConvConfig, SparseTensor};
//! use tch::{Device, Kind, Tensor, nn};
//!
//! let store = nn::VarStore::new(Device::cuda_if_available());
//! let (root, halve) = (store.root(), ConvConfig::default().with_stride(2));
//! let net = layers::seq()
//!     .add(layers::residual_block(&root / "first", 3, 16, Default::default())?)
//!     .add(layers::conv(&root / "down", 16, 32, 2, halve)?)
//!     .add_fn(Tensor::relu)
//!     .add(layers::inverse_conv(&root / "up", 32, 5, 2, Default::default())?);
//!
//! let points = Tensor::rand([2, 1000, 3], (Kind::Float, store.device()));
//! let voxels = Transform::new(0.05, 0.0)?;
//! let x = SparseTensor::from_points(&Ops::new(), &points, &points, voxels, Reduction::Mean)?;
//! let logits = x.apply_t(&net, true)?.at_inputs()?;
//! assert_eq!(logits.size(), [2, 1000, 5]);
//! # Ok::<(), cuscratch_alloc::Error>(())
//! ```

mod attention;
mod blocks;
mod conv;
mod dense;
mod group_norm;
mod module;
mod norm;
mod point_transformer;
mod pool;
mod spconv;
mod tensor;
mod transformer;

pub use attention::{Attention, AttentionConfig, attention};
pub use blocks::{BlockConfig, ResidualBlock, Skip, UNet, UNetConfig, residual_block, unet};
pub use conv::{Conv, ConvConfig, ConvNorm, conv, conv_transpose, inverse_conv, submanifold_conv};
pub use group_norm::{GroupNorm, GroupNormConfig, group_norm};
pub use module::{Sequential, SparseModule, SparseModuleT, seq};
pub use norm::{BatchNorm, BatchNormConfig, batch_norm};
pub use point_transformer::{PointTransformer, PointTransformerConfig, Stage, point_transformer};
pub use pool::{Pool, Subdivide, Unpool, pool, subdivide, unpool};
pub use spconv::load_spconv;
pub use tensor::SparseTensor;
pub use transformer::{TransformerBlock, TransformerConfig, transformer_block};
