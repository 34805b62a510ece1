//! What must not wait for the host. It has a process to itself, since any other test's loading of
//! kernels would wait for the whole card.

use anyhow::{Result, ensure};
use cuscratch_topology::{Reduction, Transform};
use cuscratch_torch::layers::{self, SparseTensor, UNetConfig};
use cuscratch_torch::{Ops, SideStream, current_stream};
use tch::nn::{self, OptimizerConfig};
use tch::{Device, Kind, Tensor};

/// Once the maps are built, every step is queued behind work that has not ended.
#[test]
#[ignore = "needs a GPU"]
fn gpu_a_step_on_known_grids_does_not_wait_for_the_host() -> Result<()> {
    let store = nn::VarStore::new(Device::Cuda(0));
    let net = layers::unet(store.root(), &[16, 32], UNetConfig::default().with_blocks(1))?;
    let mut optimizer = nn::Sgd::default().build(&store, 1e-3)?;
    SideStream::new(store.device())?.run(|| {
        let points = Tensor::rand([300, 3], (Kind::Float, store.device()));
        let features = Tensor::rand([300, 16], (Kind::Half, store.device()));
        let voxels = Transform::new(0.1, 0.0)?;
        let x =
            SparseTensor::from_points(&Ops::new(), &points, &features, voxels, Reduction::Mean)?;
        let stream = current_stream(store.device())?;
        let busy = Tensor::ones([16384; 2], (Kind::Float, store.device()));
        for step in 0..6 {
            (0..3).for_each(|_| drop(busy.mm(&busy)));
            let end_of_work = stream.as_cudarc().unwrap().record_event(None)?;
            optimizer.backward_step(&x.apply_t(&net, true)?.features().mean(Kind::Float));
            // The first two build the maps, load the kernels and fill torch's pool.
            ensure!(step < 2 || !end_of_work.is_complete(), "step {step} waited");
            stream.synchronize()?;
        }
        Ok(())
    })?
}
