//! One process for each GPU, as `torchrun --no-python` starts them, joined by NCCL.

use std::ffi::{c_int, c_void};
use std::process::{Command, Stdio};
use std::sync::Mutex;
use std::{env, ptr};

use anyhow::{Context as _, Result, anyhow, bail, ensure};
use cudarc::driver::sys::CUstream;
use cudarc::nccl::sys::{ncclComm_t, ncclDataType_t, ncclRedOp_t, ncclResult_t, ncclUniqueId};
use cuscratch_torch::current_stream;
use libloading::Library;
use tch::{Device, Kind, Tensor};

/// libtorch has loaded it already. cudarc would look for `libnccl.so`, which PyTorch does not ship.
const LIBRARY: &str = "libnccl.so.2";
/// Passes the first process's argument to all, through the store that torchrun has at `MASTER_PORT`.
/// So a job takes no port but its own. tch has no such store, but torchrun brings Python.
const MEETING: &str = "
import os, sys, torch.distributed
store, rank, size = next(torch.distributed.rendezvous('env://'))
key = 'segment/' + os.environ.get('TORCHELASTIC_RESTART_COUNT', '0')
if rank == 0:
    store.set(key, bytes.fromhex(sys.argv[1]))
sys.stdout.buffer.write(store.get(key))
if rank == 0:  # It may be the store's host.
    store.wait([f'{key}/{other}' for other in range(1, size)])
else:
    store.set(f'{key}/{rank}', '')
";

type GetUniqueId = unsafe extern "C" fn(*mut ncclUniqueId) -> ncclResult_t;
type InitRank = unsafe extern "C" fn(*mut ncclComm_t, c_int, ncclUniqueId, c_int) -> ncclResult_t;
type Destroy = unsafe extern "C" fn(ncclComm_t) -> ncclResult_t;
type AllReduce = unsafe extern "C" fn(
    *const c_void,
    *mut c_void,
    usize,
    ncclDataType_t,
    ncclRedOp_t,
    ncclComm_t,
    CUstream,
) -> ncclResult_t;

pub(crate) struct Cluster {
    pub(crate) rank: usize,
    pub(crate) device: Device,
    size: usize,
    nccl: Library,
    /// An `ncclComm_t`, which one thread at a time may use, until the process has left.
    communicator: Mutex<Option<usize>>,
}

fn check(result: ncclResult_t) -> Result<()> {
    result.result().map(drop).map_err(|error| anyhow!("NCCL failed with {:?}", error.0))
}

fn number(name: &str) -> Result<usize> {
    env::var(name)
        .ok()
        .and_then(|text| text.parse().ok())
        .with_context(|| format!("{name} is not set to a number"))
}

/// Gives every process the bytes of the first. `python` must have torchrun's environment.
fn broadcast(bytes: &mut [u8], python: &mut Command) -> Result<()> {
    let given = String::from_iter(bytes.iter().map(|byte| format!("{byte:02x}")));
    let output = python.args(["-c", MEETING, &given]).stderr(Stdio::inherit()).output();
    let output = output.context("python3 could not be started")?;
    ensure!(output.status.success() && output.stdout.len() == bytes.len(), "python3 failed");
    bytes.copy_from_slice(&output.stdout);
    Ok(())
}

impl Cluster {
    /// `None` unless torchrun started this process.
    pub(crate) fn join() -> Result<Option<Self>> {
        if env::var_os("LOCAL_RANK").is_none() {
            return Ok(None);
        }
        let (rank, size, ordinal) = (number("RANK")?, number("WORLD_SIZE")?, number("LOCAL_RANK")?);
        ensure!(
            (ordinal as i64) < tch::Cuda::device_count(),
            "under torchrun, each process needs a GPU"
        );
        let device = Device::Cuda(ordinal);
        // NCCL takes the thread's current GPU.
        current_stream(device)?
            .as_cudarc()
            .context("it has no stream")?
            .context()
            .bind_to_thread()?;

        // SAFETY: these are the signatures of nccl.h, and each pointer is to a live value.
        unsafe {
            let (nccl, mut id) = (Library::new(LIBRARY)?, ncclUniqueId { internal: [0; 128] });
            if rank == 0 {
                check(nccl.get::<GetUniqueId>("ncclGetUniqueId")?(&mut id))?;
            }
            broadcast(bytemuck::cast_slice_mut(&mut id.internal), &mut Command::new("python3"))
                .context("the processes could not meet")?;
            let mut made = ptr::null_mut();
            check(nccl.get::<InitRank>("ncclCommInitRank")?(
                &mut made,
                size as c_int,
                id,
                rank as c_int,
            ))?;
            Ok(Some(Self {
                rank,
                device,
                size,
                nccl,
                communicator: Mutex::new(Some(made as usize)),
            }))
        }
    }

    /// Sums a tensor over all processes, in place, on torch's current stream.
    pub(crate) fn sum(&self, tensor: &mut Tensor) -> Result<()> {
        ensure!(tensor.is_contiguous() && tensor.device() == self.device, "NCCL cannot read it");
        let kind = match tensor.kind() {
            Kind::Float => ncclDataType_t::ncclFloat32,
            Kind::Double => ncclDataType_t::ncclFloat64,
            other => bail!("{other:?} is not summed"),
        };
        let stream = current_stream(self.device)?;
        let stream = stream.as_cudarc().context("it has no stream")?.cu_stream();
        let (data, communicator) =
            (tensor.data_ptr(), self.communicator.lock().expect("no call panics"));
        // SAFETY: the tensor has that many elements of that type, and is ordered on that stream.
        unsafe {
            let all_reduce = self.nccl.get::<AllReduce>("ncclAllReduce")?;
            let sum = ncclRedOp_t::ncclSum;
            check(all_reduce(
                data,
                data,
                tensor.numel(),
                kind,
                sum,
                communicator.context("it has left the others")? as ncclComm_t,
                stream,
            ))
        }
    }

    /// Waits until every process has done all its work with the others. One that ended with a sum
    /// still queued would leave those waiting for it. No sum may follow.
    pub(crate) fn leave(&self) -> Result<()> {
        let mut arrived = Tensor::ones([1], (Kind::Float, self.device));
        self.sum(&mut arrived)?;
        ensure!(f64::try_from(arrived)? == self.size as f64, "some process is out of step");
        let communicator = self.communicator.lock().expect("no call panics").take();
        let communicator = communicator.context("it has left already")?;
        // SAFETY: this is the signature of nccl.h, and nothing has the communicator any more.
        check(unsafe { self.nccl.get::<Destroy>("ncclCommDestroy")?(communicator as ncclComm_t) })
    }

    /// Gives each variable the mean of its gradients, with one call for all of them.
    pub(crate) fn average_gradients(&self, variables: &[Tensor]) -> Result<()> {
        let gradients = Vec::from_iter(variables.iter().map(|variable| variable.grad().view(-1)));
        let mut all = Tensor::cat(&gradients, 0) / self.size as f64;
        self.sum(&mut all)?;
        let lengths = Vec::from_iter(gradients.iter().map(|gradient| gradient.numel() as i64));
        for (mut gradient, mean) in gradients.into_iter().zip(all.split_with_sizes(&lengths[..], 0))
        {
            gradient.copy_(&mean);
        }
        Ok(())
    }
}

#[test]
fn every_process_gets_the_bytes_of_the_first() -> Result<()> {
    let port = std::net::TcpListener::bind("127.0.0.1:0")?.local_addr()?.port();
    // The next job's port is taken, by us if by nobody else.
    let _next = std::net::TcpListener::bind(("127.0.0.1", port.wrapping_add(1)));
    let processes = [1, 0].map(|rank| {
        let (mut bytes, mut python) = ([10 + rank; 128], Command::new("python3"));
        python.envs([("MASTER_ADDR", "127.0.0.1"), ("WORLD_SIZE", "2")]);
        python.env("MASTER_PORT", port.to_string()).env("RANK", rank.to_string());
        std::thread::spawn(move || broadcast(&mut bytes, &mut python).map(|()| bytes))
    });
    for process in processes {
        assert_eq!(process.join().unwrap()?, [10; 128]);
    }
    Ok(())
}
