//! The runner on tensors, against the plain calls of its model. On the CPU it rehearses.

use cuscratch_network::Voxelizer;
use cuscratch_topology::Reduction;
use cuscratch_torch::layers::{self, ConvConfig, Sequential, SparseTensor, UNetConfig};
use cuscratch_torch::{Runner, autocast};
use tch::nn::{self, OptimizerConfig};

use crate::support::*;

type Outcome<T> = cuscratch_alloc::Result<T>;

/// Our layers and tch's, down and up again.
fn net(store: &nn::VarStore) -> Result<Sequential> {
    let root = store.root();
    Ok(layers::seq()
        .add(layers::submanifold_conv(&root / "stem", 3, 8, 3, ConvConfig::default())?)
        .add(layers::batch_norm(&root / "norm", 8, Default::default())?.with_relu())
        .add(layers::unet(&root / "unet", &[8, 16], UNetConfig::default().with_blocks(1))?)
        .add(layers::pool(Reduction::Max, 2))
        .add(layers::unpool())
        .add_dense(nn::layer_norm(&root / "layer_norm", vec![8], Default::default()))
        .add_fn(Tensor::relu)
        .add_dense(nn::linear(&root / "head", 8, 5, Default::default())))
}

fn on_voxels(points: &Tensor) -> Outcome<SparseTensor> {
    SparseTensor::from_points(
        &Ops::new(),
        points,
        points,
        Transform::new(0.1, 0.0)?,
        Reduction::Mean,
    )
}

#[track_caller]
fn assert_serves<F, const N: usize, const M: usize>(
    runner: &mut Runner<F>,
    model: F,
    inputs: [&Tensor; N],
) -> Result<()>
where
    F: Fn([&Tensor; N]) -> Outcome<[Tensor; M]>,
{
    for (found, expected) in runner.run(inputs)?.into_iter().zip(tch::no_grad(|| model(inputs))?) {
        assert_eq!((found.size(), found.kind()), (expected.size(), expected.kind()));
        let tolerance = if found.kind() == Kind::BFloat16 { 0.1 } else { 1e-4 };
        assert!(wide(&found).allclose(&wide(&expected), tolerance, tolerance, false));
    }
    Ok(())
}

#[apply(devices)]
fn a_model_gives_its_rows_for_points_voxels_and_members_at_any_size(device: Device) -> Result<()> {
    let (store, mut random) = (nn::VarStore::new(device), Random::new(1, device));
    let net = net(&store)?;
    let model = |[points]: [&Tensor; 1]| {
        let y = on_voxels(points)?.apply_t(&net, false)?;
        let [mean, highest] = [Reduction::Mean, Reduction::Max].map(|it| y.global_pool(it));
        let centred = y.add(&y.broadcast(&-mean?)?)?;
        Ok([y.at_inputs()?, centred.features().tr(), y.indices()?, highest?])
    };
    let (mut runner, each) =
        (Runner::new(model).rehearsing(), if device == Device::Cpu { 3 } else { 260 });
    for (most, captures) in [40, 200, 600, 6000].into_iter().zip(1..) {
        for number in 0..each {
            let rows =
                if number == 0 { most } else { random.pick(&[0, 1, 2, most / 3, most - 7, most]) };
            assert_serves(&mut runner, model, [&random.unit(&[rows, 3])])?;
            assert_eq!(runner.captures(), captures);
        }
    }
    let bad =
        random.unit(&[30, 3]).index_fill(0, &Tensor::from_slice(&[4i64]).to(device), f64::NAN);
    assert_fails(runner.run([&bad]), "row 4 of `points` is not finite");
    assert_serves(&mut runner, model, [&random.unit(&[30, 3])])
}

#[apply(devices)]
fn a_detector_drops_stray_points_and_keeps_to_its_shape(device: Device) -> Result<()> {
    let (store, mut random) = (nn::VarStore::new(device), Random::new(2, device));
    let down = layers::conv(
        store.root(),
        4,
        8,
        3,
        ConvConfig::default().with_stride(2).with_padding([0, 1, 1]),
    )?;
    let head = nn::conv2d(store.root() / "head", 16, 2, 3, Default::default());
    let voxelizer = Voxelizer::new([0.0; 3], [0.8, 0.8, 0.4], 0.1).with_max_points(2).with_zyx();
    let model = |[points]: [&Tensor; 1]| {
        let x = SparseTensor::voxelize(&Ops::new(), points, &voxelizer, Kind::Float)?
            .with_shape([5, 8, 8])?;
        Ok([x.apply(&down)?.dense()?.flatten(1, 2).apply(&head), x.at_inputs()?])
    };
    let mut runner = Runner::new(model).rehearsing();
    for rows in [300, 280, 0, 3000, 10] {
        let points = random.unit(&[rows, 4]);
        assert_serves(&mut runner, model, [&points.masked_fill(&points.lt(0.01), f64::NAN)])?;
    }
    let points = Tensor::from_slice2(&[
        [0.15f32, 0.0, 0.0, 1.0],
        [9.0, 0.0, 0.0, 1.0],
        [0.15, 0.0, 0.0, 2.0],
    ])
    .to(device);
    let [map, of_points] = runner.run([&points])?;
    assert_eq!((map.size(), runner.captures()), (vec![1, 2, 2, 2], 2));
    assert_eq!(of_points.select(1, 3), Tensor::from_slice(&[1.5f32, 0.0, 1.5]).to(device));
    Ok(())
}

#[apply(devices)]
fn voxels_are_placed_pruned_and_joined_and_their_faults_are_the_plain_ones(
    device: Device,
) -> Result<()> {
    let (store, mut random) = (nn::VarStore::new(device), Random::new(3, device));
    let grow = layers::conv(store.root(), 2, 2, 3, ConvConfig::default())?;
    let model = |[ijk, features, least]: [&Tensor; 3]| {
        let x = SparseTensor::from_voxels(&Ops::new(), ijk, features, Transform::IDENTITY)?
            .with_shape([400; 3])?;
        let kept = x.prune(&x.features().select(1, 0).gt_tensor(least))?;
        Ok([kept.apply(&grow)?.add(&x)?.features().shallow_clone(), x.add(&kept)?.at_inputs()?])
    };
    let mut runner = Runner::new(model).rehearsing();
    let line = |rows: i64, first: i64| {
        (Tensor::arange(rows, (Kind::Int, device)).flip(0) + first).unsqueeze(1).repeat([1, 3])
    };
    let at_least = |value: f32| Tensor::from(value).to(device);
    for (rows, least) in [(100, 0.5), (90, 0.6), (100, -1.0), (100, 2.0), (300, 0.1)] {
        assert_serves(
            &mut runner,
            model,
            [&line(rows, 0), &random.unit(&[rows, 2]), &at_least(least)],
        )?;
    }
    let (features, least) = (random.unit(&[300, 2]), at_least(0.1));
    assert_fails(runner.run([&line(300, 101), &features, &least]), "some voxels lie outside");
    assert_serves(&mut runner, model, [&line(300, 1), &features, &least])?;
    assert_fails(
        runner.run([&line(300, 0).clamp_min(1), &features, &least]),
        "name only 299 voxels",
    );
    Ok(())
}

#[apply(devices)]
fn other_threads_draw_random_numbers_during_a_capture(device: Device) -> Result<()> {
    let draw = move || Tensor::f_rand([4], (Kind::Float, device)).is_ok();
    let has_drawn = std::cell::Cell::new(true);
    let model = |[points]: [&Tensor; 1]| {
        has_drawn.set(has_drawn.get() && std::thread::spawn(draw).join().is_ok_and(|is_ok| is_ok));
        Ok([on_voxels(points)?.at_inputs()?])
    };
    let (mut runner, points) =
        (Runner::new(model).rehearsing(), Random::new(6, device).unit(&[200, 3]));
    assert_serves(&mut runner, model, [&points])?;
    assert!(has_drawn.get() && runner.captures() == 1);
    Ok(())
}

#[apply(devices)]
fn every_way_to_change_a_variable_is_followed(device: Device) -> Result<()> {
    let (store, mut random) = (nn::VarStore::new(device), Random::new(4, device));
    let (net, points) = (net(&store)?, random.unit(&[200, 3]));
    let mut optimizer = nn::Sgd::default().build(&store, 0.1)?;
    let model =
        |[points]: [&Tensor; 1]| Ok([on_voxels(points)?.apply_t(&net, false)?.at_inputs()?]);
    let mut runner = Runner::new(model).rehearsing();
    let variable = |name: &str| store.variables()[name].shallow_clone();
    for change in 0..6 {
        match change {
            1 => optimizer.backward_step(
                &on_voxels(&points)?.apply_t(&net, true)?.features().square().mean(None),
            ),
            2 => variable("stem.weight").data().copy_(&random.unit(&[8, 3, 3, 3, 3])),
            3 => variable("stem.bias").set_data(&random.unit(&[8])),
            4 => variable("head.weight").set_data(&random.unit(&[5, 8])),
            5 => variable("head.bias").data().copy_(&random.unit(&[5])),
            _ => {}
        }
        for _ in 0..2 {
            assert_serves(&mut runner, model, [&points])?;
        }
    }
    assert_eq!(runner.captures(), if device == Device::Cpu { 1 } else { 5 });
    autocast(Kind::BFloat16, || {
        (0..2).try_for_each(|_| assert_serves(&mut runner, model, [&points]))
    })?
}

/// Neither a first sweep of zeros nor one of two points shows any of these in its values.
#[apply(devices)]
fn what_would_count_padding_is_named(
    device: Device,
    #[values(0, 1, 2)] sweep: usize,
) -> Result<()> {
    let (store, random) = (nn::VarStore::new(device), Random::new(5, device).unit(&[200, 3]));
    let points = &[random.zeros_like(), random.narrow(0, 0, 2), random][sweep];
    let centring = layers::seq().add_fn(|rows| rows - rows.mean_dim(0, true, None));
    let norm = layers::batch_norm(store.root(), 3, Default::default())?;
    let dense_norm = nn::batch_norm1d(store.root() / "dense", 3, Default::default());
    let along = nn::conv1d(
        store.root() / "along",
        3,
        3,
        3,
        nn::ConvConfig { padding: 1, ..Default::default() },
    );
    let refuses = |step: &dyn Fn(&Tensor, SparseTensor) -> Outcome<Tensor>, name: &str| {
        let model = |[points]: [&Tensor; 1]| Ok([step(points, on_voxels(points)?)?]);
        assert_fails(Runner::new(model).rehearsing().run([points]), name);
    };
    let (ops, count) = (Ops::new().with_value_checks(false), |of: &Tensor| of.size()[0]);
    refuses(
        &|_, x| x.apply_t(&centring, false)?.at_inputs(),
        "`aten::mean`, which would count padding",
    );
    refuses(&|_, x| x.apply_t(&norm, true)?.at_inputs(), "a batch norm in training");
    refuses(&|p, _| Ok(p.apply_t(&dense_norm, true)), "`aten::batch_norm`");
    refuses(&|p, _| Ok(p.tr().apply(&along)), "`aten::conv1d`");
    refuses(&|p, _| Ok(p.matmul(&p.tr()).matmul(p)), "`aten::matmul`");
    refuses(&|p, _| Ok(p.gt(0.5).to_kind(Kind::Float).mean(None)), "`aten::mean`");
    refuses(&|p, _| Ok(p.gt(0.5).flip(0)), "`aten::flip`");
    refuses(&|p, _| Ok(p.slice(0, 0, 50, 1)), "`aten::slice`");
    refuses(&|p, _| Ok(p.masked_select(&p.gt(0.25))), "`aten::masked_select`");
    refuses(
        &|p, _| on_voxels(&Tensor::cat(&[p, p], 0))?.global_pool(Reduction::Sum),
        "`aten::cat`",
    );
    refuses(&|_, x| Ok(x.features().argsort(0, false)), "`aten::argsort`");
    refuses(
        &|_, x| Ok(x.features().topk(count(x.features()).min(20), 0, true, true).0),
        "`aten::topk`",
    );
    refuses(&|p, x| Ok(x.global_pool(Reduction::Sum)? / count(p) as f64), "`aten::div`");
    refuses(
        &|p, x| Ok(x.features().index_select(0, &ops.lookup_points(x.grid(), p)?)),
        "the -1 of padding",
    );
    refuses(
        &|p, _| Ok(p + Tensor::ones([count(points), 3], (Kind::Float, device))),
        "`aten::add`, which fails",
    );
    refuses(&|p, _| Ok(ops.fps(p, 1, Default::default())?.points), "`fps`");
    refuses(&|p, _| ops.build_bvh(p).map(|_| p.copy()), "building a tree");
    refuses(&|_, x| Ok(x.features() * x.grid().voxel_count() as f64), "`voxel_count`");
    refuses(&|_, x| Ok(x.features().flatten(0, 1)), "result 0, whose shape");
    refuses(&|p, _| Ok(p * (1.0 / count(p) as f64)), "`aten::mul`");
    refuses(&|p, _| Ok(p / Tensor::from(count(p))), "`aten::div`");
    if sweep > 0 {
        let share = |p: &Tensor| Tensor::from_slice(&[1.0 / count(p) as f32]).to(device);
        refuses(&|p, _| Ok(p * share(p)), "a step towards result 0");
    }
    Ok(())
}

#[apply(devices)]
fn steps_that_go_row_by_row_are_served(device: Device) -> Result<()> {
    let (store, mut random) = (nn::VarStore::new(device), Random::new(7, device));
    let rings = nn::embedding(store.root() / "rings", 10, 4, Default::default());
    let mut each = nn::conv1d(store.root() / "each", 3, 4, 1, Default::default());
    // cuDNN takes TF32 for some numbers of rows and not for others, so it gets operands that are exact in that.
    let coarse = |values: &Tensor| (values * 64.0).floor() / 64.0;
    each.ws = coarse(&each.ws.detach());
    let ops = Ops::new().with_value_checks(false);
    let model = |[points, turn]: [&Tensor; 2]| {
        let x = on_voxels(&points.matmul(turn))?;
        let ring = (points.select(1, 2) * 9.0).to_kind(Kind::Int64).apply(&rings);
        let both = Tensor::cat(&[ring, coarse(points).tr().apply(&each).tr()], 1).softmax(1, None);
        let highest = x.global_pool(Reduction::Max)?.index_select(0, &x.members()?);
        let spread = ops.splat(x.grid(), points, &both)?;
        Ok([both.topk(2, 1, true, true).0, highest, ops.sample(x.grid(), points, &spread)?])
    };
    let mut runner = Runner::new(model).rehearsing();
    let turn = Tensor::eye(3, (Kind::Float, device));
    // At first the matrix has as many rows as the sweep.
    for rows in [3, 100, 3, 80, 1, 400] {
        assert_serves(&mut runner, model, [&random.unit(&[rows, 3]), &turn])?;
    }
    assert_eq!(runner.captures(), 2);
    Ok(())
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_what_cannot_be_captured_is_named_and_leaves_torch_usable() -> Result<()> {
    let device = Device::Cuda(0);
    let volume = Tensor::rand([2, 3, 4], (Kind::Float, device));
    let refuses = |step: &dyn Fn(&Tensor) -> Tensor, name: &str| {
        assert_fails(Runner::new(|[x]| Ok([step(x)])).run([&volume]), name);
    };
    refuses(&|x| x / x.max().double_value(&[]), "torch's `aten::");
    refuses(&|x| x.nonzero(), "`aten::nonzero`");
    refuses(&|x| x + Tensor::from_slice(&[1f32]).to(device), "`aten::to`");
    refuses(&|x| x + 0.0 * x.rand_like(), "`aten::rand_like`");
    let model = |[x]: [&Tensor; 1]| Ok([x.sin()]);
    let mut runner = Runner::new(model);
    for members in [2, 2, 3, 3] {
        assert_serves(&mut runner, model, [&Tensor::rand([members, 3, 4], (Kind::Float, device))])?;
    }
    assert_eq!(runner.captures(), 2);
    Ok(())
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_passing_the_ceiling_is_an_error_for_that_input_alone() -> Result<()> {
    let mut random = Random::new(6, Device::Cuda(0));
    let model = |[points]: [&Tensor; 1]| Ok([on_voxels(points)?.at_inputs()?.repeat([1, 100])]);
    let mut runner = Runner::new(model).with_max_bytes(64 << 20);
    for _ in 0..2 {
        assert_serves(&mut runner, model, [&random.unit(&[100, 3])])?;
        assert_fails(runner.run([&random.unit(&[100_000, 3])]), "raise `with_max_bytes`");
    }
    Ok(())
}
