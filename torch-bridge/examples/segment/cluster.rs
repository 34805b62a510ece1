//! One process for each GPU, as `torchrun --no-python` starts them, joined by NCCL.

use std::ffi::{c_int, c_void};
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream, ToSocketAddrs};
use std::sync::Mutex;
use std::time::{Duration, Instant};
use std::{env, ptr, thread};

use anyhow::{Context as _, Result, anyhow, bail, ensure};
use cudarc::driver::sys::CUstream;
use cudarc::nccl::sys::{ncclComm_t, ncclDataType_t, ncclRedOp_t, ncclResult_t, ncclUniqueId};
use cuscratch_torch::current_stream;
use libloading::Library;
use tch::{Device, Kind, Tensor};

/// libtorch has loaded it already. cudarc would look for `libnccl.so`, which PyTorch does not ship.
const LIBRARY: &str = "libnccl.so.2";
const PATIENCE: Duration = Duration::from_secs(120);

type GetUniqueId = unsafe extern "C" fn(*mut ncclUniqueId) -> ncclResult_t;
type InitRank = unsafe extern "C" fn(*mut ncclComm_t, c_int, ncclUniqueId, c_int) -> ncclResult_t;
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
    /// An `ncclComm_t`, which one thread at a time may use.
    communicator: Mutex<usize>,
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

/// Tries again until a minute or two have passed, since the processes do not start together.
fn patiently<T>(mut attempt: impl FnMut() -> std::io::Result<T>) -> std::io::Result<T> {
    let start = Instant::now();
    loop {
        match attempt() {
            Err(_) if start.elapsed() < PATIENCE => thread::sleep(Duration::from_millis(50)),
            result => return result,
        }
    }
}

/// Gives every process the bytes of the first, which listens at `address`.
fn broadcast(
    bytes: &mut [u8],
    rank: usize,
    size: usize,
    address: impl ToSocketAddrs,
) -> Result<()> {
    if rank > 0 {
        let mut first = patiently(|| TcpStream::connect(&address))?;
        first.set_read_timeout(Some(PATIENCE))?;
        first.read_exact(bytes)?;
    } else if size > 1 {
        let listener = TcpListener::bind(address)?;
        listener.set_nonblocking(true)?;
        (1..size).try_for_each(|_| patiently(|| listener.accept())?.0.write_all(bytes))?;
    }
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
            // torchrun itself listens on MASTER_PORT.
            let address = (env::var("MASTER_ADDR")?, u16::try_from(number("MASTER_PORT")? + 1)?);
            broadcast(bytemuck::cast_slice_mut(&mut id.internal), rank, size, &address)
                .with_context(|| format!("the processes could not meet at {address:?}"))?;
            let mut made = ptr::null_mut();
            check(nccl.get::<InitRank>("ncclCommInitRank")?(
                &mut made,
                size as c_int,
                id,
                rank as c_int,
            ))?;
            Ok(Some(Self { rank, device, size, nccl, communicator: Mutex::new(made as usize) }))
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
                *communicator as ncclComm_t,
                stream,
            ))
        }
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
    let address = TcpListener::bind("127.0.0.1:0")?.local_addr()?;
    let processes = [2, 1, 0].map(|rank| {
        let mut bytes = [7 + rank as u8; 128];
        thread::spawn(move || broadcast(&mut bytes, rank, 3, address).map(|()| bytes))
    });
    for process in processes {
        assert_eq!(process.join().unwrap()?, [7; 128]);
    }
    Ok(())
}
