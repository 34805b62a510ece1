use bytemuck::{Pod, Zeroable};
use cuscratch_alloc::Context;

use super::*;
use crate::internal::{Architecture, Variants};
use crate::{Launch, Ptr, PtrMut, bf16, device_struct, f16};

kernels! {
    struct Probe {
        #[expect(dead_code)]
        fn probe(values: Ptr<f32>, count: u32);
    }
}

fn probe() -> Source {
    Source::new().code("a.cu", "KERNEL probe(const f32*, u32) {}")
}

fn complaint(source: fn() -> Source, capability: (u32, u32)) -> String {
    Program::<Probe>::new("wrong", source).compile(capability).unwrap_err().to_string()
}

#[test]
#[ignore = "needs NVRTC"]
fn nvrtc_rejects_parameters_that_differ_from_the_launch() {
    assert_compiles(&Program::<Probe>::new("right", probe));
    let wrong = || Source::new().code("b.cu", "KERNEL probe(const f32*, u64) {}");
    assert!(complaint(wrong, (9, 0)).contains("Rust launches probe as void(f32 const*, u32)"));
}

#[test]
#[ignore = "needs NVRTC"]
fn nvrtc_rejects_two_different_structs_of_one_name() {
    macro_rules! with_pair_of {
        ($source:expr, $kind:ty) => {{
            device_struct! {
                #[derive(Clone, Copy, Pod, Zeroable)]
                struct Pair { items: [$kind; 2] }
            }
            $source.declare::<Pair>()
        }};
    }
    let alike = || with_pair_of!(with_pair_of!(probe(), u32), u32);
    assert_compiles(&Program::<Probe>::new("alike", alike));
    let different = || with_pair_of!(with_pair_of!(probe(), u32), f32);
    assert!(complaint(different, (9, 0)).contains("two different structs are called Pair"));
}

#[test]
#[ignore = "needs NVRTC"]
fn nvrtc_compiles_a_variant_for_the_cards_that_have_what_it_needs() {
    fn fence(needs: Architecture) -> Source {
        let code =
            r#"KERNEL probe(const f32*, u32) { asm volatile("wgmma.fence.sync.aligned;"); }"#;
        Source::new().needing(needs).code("c.cu", code)
    }
    let variants = Variants::<_, Probe>::new("fence", fence);
    variants.assert_compile([Architecture::Sm90a]);
    assert!(ptr::eq(variants.get(Architecture::Sm90a), variants.get(Architecture::Sm90a)));
    assert!(variants.get(Architecture::Sm80).compile((9, 0)).is_err());
    assert!(complaint(|| fence(Architecture::Sm90a), (12, 0)).contains("lacks Sm90a"));
}

kernels! {
    struct Halves {
        fn narrow(values: PtrMut<f32>, halves: PtrMut<f16>, brains: PtrMut<bf16>);
    }
}

static HALVES: Program<Halves> = Program::new("halves", || {
    let code = "KERNEL narrow(f32* values, f16* halves, bf16* brains) {
        const u32 i = threadIdx.x;
        halves[i] = f16(values[i]), brains[i] = bf16(values[i]);
        values[i] = f32(halves[i]) + f32(brains[i]);
    }";
    Source::new().code("halves.cu", code)
});

#[test]
#[ignore = "needs NVRTC"]
fn nvrtc_compiles_half_types() {
    assert_compiles(&HALVES);
}

/// The PTX is for Turing, so that it also runs what only that architecture is given.
#[test]
#[ignore = "needs a GPU"]
fn gpu_rounds_half_types_as_the_host_does_from_machine_code_and_from_ptx() -> Result<()> {
    let cx = Context::new(Stream::cuda(0)?);
    let gpu = cx.stream().queue().unwrap().gpu;
    let (compiler, native) = nvrtc::for_card(&gpu.info)?;
    let given = [1.0, -0.1, 65_520.0, 1e-7, 1.0 + 1.0 / 256.0, 1.0 + 3.0 / 256.0, f32::MAX];
    for target in [native, Target::Ptx((7, 5))] {
        let (mut values, kernels) = (cx.upload(&given)?, HALVES.load_on(gpu, compiler, target)?);
        let (mut halves, mut brains) = (cx.output().zeros(7)?, cx.output().zeros(7)?);
        let launch = Launch::new(cx.stream(), 1, 7);
        // SAFETY: each thread has its element of each buffer.
        unsafe {
            kernels.narrow(launch, (&mut values).into(), (&mut halves).into(), (&mut brains).into())
        }?;
        assert_eq!(halves.to_vec()?, given.map(f16::from_f32));
        assert_eq!(brains.to_vec()?, given.map(bf16::from_f32));
        let sums = given.map(|x| f16::from_f32(x).to_f32() + bf16::from_f32(x).to_f32());
        assert_eq!(values.to_vec()?, sums);
    }
    Ok(())
}

#[test]
#[ignore = "needs NVRTC"]
fn nvrtc_reads_headers_afresh_from_include_folders() -> std::io::Result<()> {
    let folder = tempfile::Builder::new().prefix("my headers").tempdir()?;
    let including =
        Source::new().code("d.cu", "#include \"mine.cuh\"\nKERNEL probe(Values, u32) {}");
    let compile =
        |source: &Source| Program::<Probe>::of("including", source.clone()).compile((9, 0));
    assert!(compile(&including).unwrap_err().to_string().contains("mine.cuh"));

    let including = including.include_folder(folder.path());
    std::fs::write(folder.path().join("mine.cuh"), "using Values = const f32*;")?;
    assert!(compile(&including).is_ok());
    std::fs::write(folder.path().join("mine.cuh"), "using Values = f32;")?;
    assert!(compile(&including).unwrap_err().to_string().contains("Rust launches probe as"));
    Ok(())
}
