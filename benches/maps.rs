//! Kernel maps, against a memset of their pairs and against a search in tensor operations.

mod support;

use cuscratch::AnyContext;
use cuscratch::prelude::*;
#[cfg(feature = "torch")]
use cuscratch::torch::tch::{Kind, Tensor};
use cuscratch_kit::shells::Shells;
use support::{Bench, Measured, milliseconds};

const COLUMNS: [&str; 3] = ["what", "ms", "torch_ms"];

fn main() -> anyhow::Result<()> {
    let mut bench = Bench::new(&COLUMNS)?;
    let cx = bench.cx.clone();
    let grids = Shells::new(&cx, "shell512", 4)?.grids;
    let blocks = vbm::build(&cx, &grids, Default::default())?;
    let around = vbm::stencil(
        &cx,
        &grids,
        &blocks,
        &cx.upload(&vec![1.0; grids.voxel_count()])?,
        &[[[1.0; 3]; 3]; 3],
        0.0,
    )?;
    let pairs: usize = around.to_vec()?.into_iter().map(|count| count as usize).sum();

    let target = cx.output().zeros::<[i32; 2]>(pairs)?;
    // SAFETY: the fill covers exactly `target`, on its stream.
    let fill = |cx: &AnyContext| unsafe {
        cuscratch::internal::fill(cx.stream(), target.device_ptr(), 0, 8 * pairs)
    };
    let memset = bench.measure("map/memset", fill, |()| ());
    let map = bench.measure(
        "map/kernel_map",
        |cx| topology::kernel_pairs(cx, &grids, &grids, ConvGeometry::new(3, 1)),
        |map| {
            assert_eq!(map.taps.total(), pairs);
            let voxels = topology::coordinates(&cx, &grids).unwrap().to_vec().unwrap();
            let [sources, targets] =
                [&map.sources, &map.targets].map(|rows| rows.to_vec().unwrap());
            for (tap, pairs) in (0..).zip(map.taps.ranges()) {
                let step = [tap / 9 - 1, tap / 3 % 3 - 1, tap % 3 - 1];
                for (&source, &target) in sources[pairs.clone()].iter().zip(&targets[pairs]) {
                    let [source, target] = [source, target].map(|row| voxels[row as usize]);
                    assert_eq!([0, 1, 2].map(|axis| source[axis] - target[axis]), step);
                }
            }
        },
    );
    record(&mut bench, &format!("memset of {pairs} pairs"), &memset);
    record(&mut bench, "pairs", &map);
    let with_table = bench.measure(
        "map/conv_map",
        |cx| network::kernel_map(cx, &grids, &grids, ConvGeometry::new(3, 1)),
        |map| assert_eq!(map.pairs().unwrap().taps.total(), pairs),
    );
    record(&mut bench, "table of neighbours", &with_table);
    #[cfg(feature = "torch")]
    {
        bench.through_tensors("map/conv_map", &with_table, |_| {
            |ops| ops.kernel_map(&grids, &grids, 3, 1)
        });
        let ijk =
            bench.tensor::<i32>(&topology::coordinates(&cx, &grids)?, &[grids.len() as i64, -1, 3]);
        assert_eq!(
            sort_and_search(&ijk).iter().map(|[sources, _]| sources.numel()).sum::<usize>(),
            pairs
        );
        let stream = cuscratch::torch::current_stream(bench.device())?;
        let ms = bench.time("map/sort_and_search", &stream, || Ok(sort_and_search(&ijk)), || ());
        bench.record(&["sort and search".into(), String::new(), milliseconds(ms)]);
    }

    let shells = Shells::new(&cx, "shell64", 16)?;
    let pyramid = |cx: &AnyContext| {
        let mut levels =
            vec![topology::from_ijk(cx, (&shells.ijk, &shells.offsets), Transform::IDENTITY)?];
        let mut maps =
            vec![topology::kernel_pairs(cx, &levels[0], &levels[0], ConvGeometry::new(3, 1))?];
        for level in 0..2 {
            let coarse = topology::coarsen(cx, &levels[level], 2)?;
            maps.push(topology::kernel_pairs(
                cx,
                &levels[level],
                &coarse,
                ConvGeometry::new(2, 2),
            )?);
            maps.push(topology::kernel_pairs(cx, &coarse, &coarse, ConvGeometry::new(3, 1))?);
            levels.push(coarse);
        }
        Ok((levels, maps))
    };
    let measured = bench.measure("pyramid", pyramid, |(levels, maps)| {
        assert_eq!(maps[3].taps.total(), levels[1].voxel_count())
    });
    record(&mut bench, "three grids and five maps", &measured);
    bench.finish();
    Ok(())
}

fn record(bench: &mut Bench, what: &str, measured: &Option<Measured>) {
    let Some(Measured { median_ms, torch_median_ms, .. }) = *measured else { return };
    bench.record(&[what.into(), milliseconds(median_ms), milliseconds(torch_median_ms)]);
}

/// The K = 3 map of `(B, N, 3)` voxels from 0 to 1,022, as one would write it without a grid.
#[cfg(feature = "torch")]
fn sort_and_search(ijk: &Tensor) -> Vec<[Tensor; 2]> {
    let members = Tensor::arange(ijk.size()[0], (Kind::Int64, ijk.device())).unsqueeze(1);
    let keys = (0..3).fold(members, |keys, axis| keys * 1024 + ijk.select(2, axis)).view([-1]);
    let (sorted, order) = keys.sort(0, false);
    let pairs = Neighbors::Vertex.offsets().chain([[0; 3]]).map(|[x, y, z]| {
        let wanted = &keys + i64::from((x * 1024 + y) * 1024 + z);
        let places = wanted.bucketize(&sorted, false, false).clamp_max(keys.size()[0] - 1);
        let targets = sorted.take(&places).eq_tensor(&wanted).nonzero().squeeze_dim(1);
        [order.take(&places.take(&targets)), targets]
    });
    pairs.collect()
}
