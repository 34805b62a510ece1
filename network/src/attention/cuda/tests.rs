use std::thread;

use cuscratch_alloc::{Context, Stream};
use cuscratch_kernel::internal::Architecture::{self, Sm75, Sm80};
use cuscratch_kernel::{Float, bf16, f16};
use cuscratch_topology::{Curve, IndexBox, Transform, from_dense};

use super::*;
use crate::attention::{self, check_heads};
use crate::{DType, Grouping, Qkv, groups};

const PASSES: [Pass; 3] = [Pass::Forward, Pass::ForQueries, Pass::ForKeys];

#[test]
fn every_head_has_a_tile_that_its_kernel_can_run() {
    for (value, architecture) in
        DType::ALL.into_iter().flat_map(|value| [(value, Sm75), (value, Sm80)])
    {
        for width in (1..).take_while(|&width| check_heads(value, 1, width).is_ok()) {
            for (pass, usual_len) in PASSES.into_iter().flat_map(|pass| [(pass, 1), (pass, 1000)]) {
                let variant = Variant::new(pass, value, width, true, architecture, usual_len);
                let (tile, least) =
                    (variant.tile, if has_tensor_cores(value, architecture) { 16 } else { 8 });
                assert!(
                    tile.lines.is_multiple_of(tile.step) && tile.step.is_multiple_of(least),
                    "{variant:?}"
                );
                assert!(
                    tile.lines <= 32 * tile.warps && variant.stage_bytes().is_multiple_of(16),
                    "{variant:?}"
                );
            }
        }
    }
}

#[test]
#[ignore = "needs NVRTC"]
fn nvrtc_compiles_attention() {
    let cases = [
        (DType::F16, 16, true, Sm75, 1000),
        (DType::Bf16, 64, true, Sm80, 1),
        (DType::Bf16, 18, false, Sm75, 1),
        (DType::F64, 8, true, Sm80, 1),
    ];
    ATTENTION.assert_compile(cases.into_iter().flat_map(
        |(value, width, is_aligned, architecture, len)| {
            PASSES.map(|pass| Variant::new(pass, value, width, is_aligned, architecture, len))
        },
    ));
}

/// The result and then the gradient, in full patches of 70 over members of 150 and 12 rows.
fn attend<T: Float + Into<f64>>(
    stream: Stream,
    width: usize,
    choice: Option<(Architecture, usize)>,
) -> Result<[Vec<f64>; 2]> {
    const HEADS: usize = 2;
    let cx = &Context::new(stream).erase();
    let boxes = [[4, 4, 5], [1, 1, 2]].map(|last| IndexBox::new([0; 3], last));
    let groups = groups(
        cx,
        &from_dense(cx, &boxes, Transform::IDENTITY)?,
        Grouping::full_patches(70, Curve::Hilbert),
    )?;
    let numbers = |parts: usize| {
        let mut all = vec![T::zeroed(); groups.rows() * parts * HEADS * width];
        for at in 0..all.len() {
            T::DTYPE.write(bytemuck::cast_slice_mut(&mut all), at, 2.0 * ((at * at) as f64).sin());
        }
        cx.upload(&all)
    };
    let (qkv, upstream) = (numbers(3)?, numbers(1)?);
    let (runs, heads) = (
        groups.runs.fence(cx.stream())?,
        Qkv::packed(&qkv, HEADS, width).fence(groups.rows(), cx.stream())?,
    );
    let usual = Task::new(&runs, &heads, cx.stream())?;
    let task = choice.map_or(usual, |(most, usual_len)| Task {
        architecture: most.min(usual.architecture),
        usual_len,
        ..usual
    });
    let [result, levels] = attention::forward(cx, task)?;
    let saved = Saved {
        result: result.view().fence("result", cx.stream())?,
        upstream: upstream.view().fence("upstream", cx.stream())?.into_bytes(),
        levels: levels.view().fence("levels", cx.stream())?,
    };
    let gradient = attention::backward(cx, task, &saved)?;
    let wide = |array: &AnyArray<u8>| {
        Ok(array.view().cast::<T>()?.to_vec()?.into_iter().map(Into::into).collect())
    };
    Ok([wide(&result)?, wide(&gradient)?])
}

fn assert_equals_the_twin<T: Float + Into<f64>>(
    width: usize,
    choice: (Architecture, usize),
) -> Result<()> {
    let tolerance = [4e-3, 3e-2, 1e-5, 1e-12][T::DTYPE as usize];
    let (found, expected) = (
        attend::<T>(Stream::cuda(0)?, width, Some(choice))?,
        attend::<T>(Stream::host(), width, None)?,
    );
    for (found, expected) in found.iter().zip(&expected) {
        let most = expected.iter().fold(0.0, |most, value| value.abs().max(most));
        let is_near = |(a, b): (&f64, &f64)| (a - b).abs() <= tolerance * most;
        assert!(
            found.iter().zip(expected).all(is_near),
            "{:?} of {width} for {choice:?}",
            T::DTYPE
        );
    }
    Ok(())
}

/// Every row of the table of tiles, and each way in which one is made smaller.
#[test]
#[ignore = "needs a GPU"]
fn gpu_tiles_of_every_architecture_equal_the_twin() -> Result<()> {
    const SHORT: usize = 1;
    const LONG: usize = 1000;
    type Check = fn(usize, (Architecture, usize)) -> Result<()>;
    let [half, brain, single, double]: [Check; 4] = [
        assert_equals_the_twin::<f16>,
        assert_equals_the_twin::<bf16>,
        assert_equals_the_twin::<f32>,
        assert_equals_the_twin::<f64>,
    ];
    let on_ampere = [
        (half, 16, LONG),
        (brain, 32, LONG),
        (half, 64, LONG),
        (brain, 128, LONG),
        (half, 256, LONG),
        (brain, 16, SHORT),
        (half, 64, SHORT),
        (half, 136, SHORT),
        (single, 16, SHORT),
        (single, 128, SHORT),
    ];
    let on_turing = [
        (half, 24, LONG),
        (half, 18, SHORT),
        (half, 128, SHORT),
        (brain, 16, LONG),
        (double, 128, LONG),
    ];
    let cases =
        on_ampere.map(|case| (case, Sm80)).into_iter().chain(on_turing.map(|case| (case, Sm75)));
    thread::scope(|scope| {
        let threads =
            cases.map(|((check, width, len), most)| scope.spawn(move || check(width, (most, len))));
        Vec::from_iter(threads).into_iter().try_for_each(|thread| thread.join().unwrap())
    })
}
