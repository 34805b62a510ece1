//! Attention on the workloads of `attention.tsv`, group norm and aggregation, through `Ops`. It needs `CUSCRATCH_DATA`.

mod conv {
    #[expect(dead_code, reason = "only the voxels are used")]
    pub(crate) mod cases;
}
mod support;

use std::cell::LazyCell;

use conv::cases::Case;
use cuscratch::network::Grouping;
use cuscratch::prelude::*;
use cuscratch::topology::{Curve, Reduction};
use cuscratch::torch::tch::{self, Kind, Tensor};
use cuscratch::torch::{Backward, Groups, NormOptions, attach_backward, current_stream};
use cuscratch_kit::data;
use support::{Bench, Row, milliseconds};

/// The places whose results are compared with dense attention.
const CHECKED: usize = 40;

fn main() -> anyhow::Result<()> {
    let mut bench = Bench::new(&["workload", "ms"])?;
    support::rows(include_str!("attention.tsv")).try_for_each(|row| attention(&mut bench, &row))?;
    norms(&mut bench)?;
    aggregation(&mut bench)?;
    bench.finish();
    Ok(())
}

fn time<T>(
    bench: &mut Bench,
    name: &str,
    call: impl Fn() -> cuscratch::Result<T>,
    check: impl FnOnce(T),
) -> anyhow::Result<()> {
    let stream = current_stream(bench.device())?;
    if let Some(ms) = bench.time(name, &stream, &call, || check(call().unwrap())) {
        bench.record(&[name.to_owned(), milliseconds(ms)]);
    }
    Ok(())
}

/// The gradient for `input`, where that of `result` is `upstream`.
fn gradient(result: Tensor, upstream: &Tensor, input: &Tensor) -> cuscratch::Result<Tensor> {
    // tch starts a backward pass only from a scalar, and a product with `upstream` would be timed too.
    let pass = |backward: Backward| Ok(backward.saved.into_iter().map(Some).collect());
    let [loss] = attach_backward(&[&result], &[upstream], [upstream.flatten(0, -1).get(0)], pass)?;
    Ok(Tensor::run_backward(&[loss], &[input], false, false).remove(0))
}

fn assert_near(found: &Tensor, expected: &Tensor) {
    let most = |of: Tensor| of.abs().max().double_value(&[]);
    assert!(most(found - expected) <= 1e-2 * most(expected.shallow_clone()));
}

/// Compares the result and the queries' gradient at some places.
fn check_attention(
    groups: &Groups,
    qkv: &Tensor,
    upstream: &Tensor,
    found: &Tensor,
    is_gradient: bool,
) {
    let (order, spans) = (groups.order().to_vec().unwrap(), groups.spans().to_vec().unwrap());
    for place in (0..order.len()).step_by(order.len() / CHECKED) {
        let (row, [start, end]) = (i64::from(order[place]), spans[place].map(|at| at as usize));
        let others = Tensor::from_slice(&order[start..end]).to(qkv.device());
        let others =
            qkv.detach().index_select(0, &others).to_kind(Kind::Double).permute([1, 2, 0, 3]);
        let query = qkv.get(row).get(0).detach().to_kind(Kind::Double).set_requires_grad(true);
        let scores = others.get(1).matmul(&query.unsqueeze(2)) / (qkv.size()[3] as f64).sqrt();
        let result = (scores.softmax(1, None) * others.get(2)).sum_dim_intlist(1, false, None);
        if !is_gradient {
            assert_near(&found.get(row), &result);
        } else if end - start > 1 {
            (result * upstream.get(row)).sum(None).backward();
            assert_near(&found.get(row).get(0), &query.grad());
        }
    }
}

fn attention(bench: &mut Bench, row: &Row) -> anyhow::Result<()> {
    let (ops, device, name) = (Ops::new(), bench.device(), row["case"]);
    let [halvings, size, heads, width] =
        ["halvings", "size", "heads", "width"].map(|column| row[column].parse::<i64>().unwrap());
    let grouping = match row["grouping"] {
        "patches" => Grouping::patches(size, Curve::Morton.with_corner(0)),
        "windows" => Grouping::windows(size, 0),
        _ => Grouping::members(),
    };
    let grid = LazyCell::new(|| {
        ops.coarsen(&Case::new(row["voxels"], device).unwrap().grid, 1 << halvings).unwrap()
    });
    let given = LazyCell::new(|| {
        let random = |shape: &[i64]| {
            Tensor::randn([&[grid.rows() as i64], shape].concat(), (Kind::Half, device))
        };
        (
            ops.groups(&grid, grouping).unwrap(),
            random(&[3, heads, width]).set_requires_grad(true),
            random(&[heads, width]),
        )
    });
    let (attend, check) = (
        || ops.attention(&given.0, &given.1),
        |found, is_gradient| check_attention(&given.0, &given.1, &given.2, &found, is_gradient),
    );
    time(bench, &format!("{name}/forward"), || tch::no_grad(attend), |found| check(found, false))?;
    time(
        bench,
        &format!("{name}/train"),
        || gradient(attend()?, &given.2, &given.1),
        |found| check(found, true),
    )?;
    time(
        bench,
        &format!("{name}/groups"),
        || ops.groups(&grid, grouping),
        |found| assert_eq!(found.rows(), grid.rows()),
    )
}

/// Each norm with its gradients, on the same f16 rows.
fn norms(bench: &mut Bench) -> anyhow::Result<()> {
    let (ops, device) = (Ops::new(), bench.device());
    for (name, channels) in [("lidar1", 64), ("room16", 64), ("shell512", 128)] {
        let given = LazyCell::new(|| {
            let grid = Case::new(name, device).unwrap().grid;
            let rows =
                || Tensor::randn([grid.rows() as i64, channels], (Kind::Half, device)) * 3.0f64;
            (rows().set_requires_grad(true), rows(), grid)
        });
        let affine = Tensor::ones([2, channels], (Kind::Float, device)).unbind(0);
        let options = NormOptions::default().with_affine(&affine[0], &affine[1]);
        // The deviation is 3, and the gradient has little to do with the rows.
        let check = |found: Tensor| {
            assert!(((found * 3.0f64 - &given.1).std(true).double_value(&[])) < 0.1)
        };
        let of_batch = || gradient(ops.batch_norm(&given.0, options)?, &given.1, &given.0);
        let of_members = || {
            gradient(ops.group_norm(given.2.offsets(), &given.0, 32, options)?, &given.1, &given.0)
        };
        time(bench, &format!("{name}/batch_norm_train"), of_batch, check)?;
        time(bench, &format!("{name}/group_norm_train"), of_members, check)?;
    }
    Ok(())
}

/// The mean of 64 f32 channels over a sweep's radius graph, and its gradient.
fn aggregation(bench: &mut Bench) -> anyhow::Result<()> {
    let (ops, device) = (Ops::new(), bench.device());
    let given = LazyCell::new(|| {
        let points = Tensor::from_slice(data::scan("lidar_nuscenes").as_flattened())
            .view([-1, 3])
            .to(device);
        let near = ops
            .radius_search_of_points(&ops.build_bvh(&points).unwrap(), 0.5, Default::default())
            .unwrap();
        let rows = || Tensor::rand([points.size()[0], 64], (Kind::Float, device));
        (near, rows().set_requires_grad(true), rows())
    });
    let train =
        || gradient(ops.aggregate(&given.0, &given.1, Reduction::Mean)?, &given.2, &given.1);
    // Each query hands all of its gradient to its neighbours.
    let total = |of: &Tensor| of.sum_dim_intlist(0, false, Kind::Double);
    time(bench, "lidar_nuscenes/aggregate_train", train, |found| {
        assert_near(&total(&found), &total(&given.2))
    })
}
