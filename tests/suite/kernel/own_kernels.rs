//! What a user's kernels can reach: the device headers, half types, and cudarc's launches.

use cuscratch::cudarc::driver::{LaunchConfig, PushKernelArg};
use cuscratch::cudarc::nvrtc::Ptx;
use cuscratch::kernel::{Launch, Program, PtrMut, f16, kernels};
use cuscratch::topology::{Capacity, FixedBatch, GridView};
use cuscratch::vbm::{BlockOptions, BlockView};

use crate::support::*;

kernels! {
    struct Kernels {
        fn round_trip(
            grids: GridView,
            blocks: BlockView,
            centres: PtrMut<[f64; 3]>,
            rows: PtrMut<i64>,
            members: PtrMut<f16>,
        );
    }
}

static OWN: Program<Kernels> = Program::new("own", || {
    topology::source(vbm::source().declare::<f16>())
        .code("own_kernels.cu", include_str!("own_kernels.cu"))
});

#[test]
#[ignore = "needs NVRTC"]
fn nvrtc_compiles_both_headers_together() {
    cuscratch::kernel::internal::assert_compiles(&OWN);
}

#[rstest]
#[ignore = "needs a GPU"]
fn gpu_kernels_find_their_way_in_both_kinds_of_batch(
    #[values(false, true)] is_fixed: bool,
    #[values(false, true)] through_cudarc: bool,
) -> Result<()> {
    let (cx, members) = (&Context::new(gpu()), mixed_members(1));
    let transforms =
        [0.0, 1.0, 4e6, -2.5].map(|origin| Transform::new([0.1, 0.3, 2.0], origin).unwrap());
    let grids = build_at(cx, &members, &transforms)?;
    let mut fixed = FixedBatch::new(cx, transforms, Capacity::of(&grids).with_headroom(50))?;
    fixed.rebuild_from_ijk(cx, (&topology::coordinates(cx, &grids)?, grids.offsets()))?;
    let blocks = (
        vbm::build(cx, &grids, BlockOptions::default())?,
        vbm::build(cx, &fixed, BlockOptions::default())?,
    );
    let bindings = match is_fixed {
        false => (grids.bind(cx.stream())?, blocks.0.bind(&grids, cx.stream())?),
        true => (fixed.bind(cx.stream())?, blocks.1.bind(&fixed, cx.stream())?),
    };

    let (room, views) = (fixed.capacity().rows, (bindings.0.view(), bindings.1.view()));
    let (mut centres, mut rows, mut halves) =
        (cx.output().zeros(room)?, cx.output().zeros(room)?, cx.output().zeros(room)?);
    if through_cudarc {
        let stream = cx.stream().as_cudarc().unwrap();
        let cubin = OWN.compile(cuscratch::GpuInfo::of(0)?.compute_capability)?;
        let kernel =
            stream.context().load_module(Ptx::from_binary(cubin))?.load_function("round_trip")?;
        let mut launch = stream.launch_builder(&kernel);
        launch.arg(&views.0).arg(&views.1).arg(&mut centres).arg(&mut rows).arg(&mut halves);
        // SAFETY: the bindings are alive, and each buffer has an element for every row.
        unsafe { launch.launch(LaunchConfig::for_num_elems(room as u32))? };
        cx.stream().synchronize()?;
    } else {
        let (kernels, launch) = (OWN.load(cx.stream())?, Launch::over(cx.stream(), room, 128));
        // SAFETY: as above.
        unsafe {
            kernels.round_trip(
                launch,
                views.0,
                views.1,
                (&mut centres).into(),
                (&mut rows).into(),
                (&mut halves).into(),
            )?
        };
    }

    let len = grids.voxel_count();
    assert_same(
        &rows.to_vec()?,
        &Vec::from_iter((0..room).map(|row| if row < len { row as i64 } else { 0 })),
    );
    let owners = voxels_by_row(&members).map(|(member, _)| f16::from_f32(member as f32 + 0.5));
    assert_same(&halves.to_vec()?[..len], &Vec::from_iter(owners));
    let expected = topology::voxel_centers::<[f64; 3], _, _>(cx, &grids)?.to_vec()?;
    for (found, expected) in centres.to_vec()?.into_iter().zip(expected) {
        assert!(DVec3::from(found).distance(expected.into()) < 1e-8);
    }
    Ok(())
}
