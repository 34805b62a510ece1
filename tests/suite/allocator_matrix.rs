//! Every operator of the table, for each scratch type, result type and back end.
//!
//! The types are hidden before the operators run, as each operator hides them itself, so the bodies
//! are compiled once. The other files tie the expected results to the oracles.

use std::marker::PhantomData;
use std::sync::LazyLock;

use anyhow::Context as _;

use crate::support::*;

/// Enough for one cloud to be sampled as a large one.
const POINTS: usize = 5600;

const DEVICE: PhantomData<DeviceBuffer> = PhantomData;
const UNIFIED: PhantomData<UnifiedBuffer> = PhantomData;
#[cfg(feature = "torch")]
const TORCH: PhantomData<TorchBuffer> = PhantomData;

static EXPECTED: LazyLock<Vec<Snapshot>> = LazyLock::new(|| {
    let cx = Context::new(Stream::host());
    let (inputs, cx) = (Inputs::new(&cx, POINTS, 1).unwrap(), cx.erase());
    OPERATORS.iter().map(|(_, run)| run(&cx, &inputs).unwrap().snapshot().unwrap()).collect()
});

fn every_operator(cx: &AnyContext) -> Result<()> {
    let inputs = Inputs::new(&Context::new(cx.stream().clone()), POINTS, 1)?;
    let mut differences = Vec::new();
    for ((name, run), expected) in OPERATORS.iter().zip(&*EXPECTED) {
        let found = run(cx, &inputs).context(*name)?.snapshot()?;
        differences.extend(found.check_against(expected).err().map(|why| format!("{name}: {why}")));
    }
    assert!(differences.is_empty(), "{differences:#?}");
    Ok(())
}

#[apply(backends)]
fn own_allocators<S: ScratchBuffer<Pool: Default>, O: ScratchBuffer<Pool: Default>>(
    stream: Stream,
    #[values(DEVICE, UNIFIED)] _scratch: PhantomData<S>,
    #[values(DEVICE, UNIFIED)] _output: PhantomData<O>,
) -> Result<()> {
    every_operator(&Context::new(stream).with_scratch::<S>().with_output::<O>().erase())
}

#[cfg(feature = "torch")]
#[apply(backends)]
fn with_torch<S: ScratchBuffer<Pool: Default>, O: ScratchBuffer<Pool: Default>>(
    stream: Stream,
    #[values((TORCH, TORCH), (TORCH, DEVICE), (TORCH, UNIFIED), (DEVICE, TORCH), (UNIFIED, TORCH))]
    _types: (PhantomData<S>, PhantomData<O>),
) -> Result<()> {
    every_operator(&Context::new(stream).with_scratch::<S>().with_output::<O>().erase())
}

#[apply(backends)]
fn poisoned_memory(stream: Stream) -> Result<()> {
    on_poisoned_memory(stream, every_operator)
}

#[apply(backends)]
fn arena(stream: Stream) -> Result<()> {
    let cx = Context::new(stream);
    let arena = cuscratch::ArenaPool::new(cx.scratch(), 16 << 20)?;
    every_operator(&cx.with_scratch_in::<cuscratch::Arena>(arena).erase())
}

#[test]
fn small_results_are_held_to_their_own_scale() -> Result<()> {
    let cx = Context::new(Stream::host()).erase();
    let of = |values: [f32; 2]| {
        cuscratch_kit::outputs::Outputs::rounded(cx.upload(&values)?)?.snapshot()
    };
    let small = of([1e-6, 2e-6])?;
    assert!(of([0.0; 2])?.check_against(&small).is_err());
    of([1.0005e-6, 2e-6])?.check_against(&small)
}

/// The CPU back end reads an input only through its fence, so none can reach it from a GPU.
#[test]
#[ignore = "needs a GPU"]
fn gpu_inputs_are_an_error_on_the_host() -> Result<()> {
    let (inputs, host) =
        (Inputs::new(&Context::new(gpu()), POINTS, 1)?, Context::new(Stream::host()));
    let mut refusals = 0;
    for (name, run) in OPERATORS {
        match run(&host.erase(), &inputs) {
            Err(Error::DeviceMismatch { .. }) => refusals += 1,
            // Some start from a box or from bytes.
            other => drop(other.context(*name)?),
        }
    }
    assert!(refusals + 4 >= OPERATORS.len(), "{refusals} refusals");
    Ok(())
}
