//! Hopper's product instruction. It names each of its sums, up to 128, so its text is generated.

use crate::DType;

/// Defines `start_product(sums, a, b)`, which adds the product of 64 rows and `columns` columns, two
/// chunks deep. Operands that are transposed have their depth across the lines of a tile.
///
/// Both operands are descriptions of shared memory, but TF32 takes `a` from four registers.
pub(super) fn start_product(value: DType, columns: usize, is_transposed: bool) -> String {
    let (sums, depth) = (columns / 2, 32 / value.bytes());
    let list = |item: fn(usize) -> String| Vec::from_iter((0..sums).map(item)).join(", ");
    let (registers, outputs) = (list(|i| format!("%{i}")), list(|i| format!(r#""+f"(sums[{i}])"#)));
    let flag = u8::from(is_transposed);
    let (kind, transposes) = match value {
        DType::F16 => ("f16", format!(", {flag}, {flag}")),
        DType::Bf16 => ("bf16", format!(", {flag}, {flag}")),
        _ => ("tf32", String::new()),
    };
    let name = format!("wgmma.mma_async.sync.aligned.m64n{columns}k{depth}.f32.{kind}.{kind}");
    let (a_type, a, a_inputs) = match value {
        DType::F32 => {
            let four = Vec::from_iter((1..=4).map(|i| format!("%{}", sums + i))).join(", ");
            ("uint4", format!("{{{four}}}"), r#""r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w)"#)
        }
        _ => ("u64", format!("%{}", sums + 1), r#""l"(a)"#),
    };
    let is_tf32 = u8::from(value == DType::F32);
    // The three ones keep the sums so far, and the signs of both operands.
    let operands = format!("{{{registers}}}, {a}, %{sums}, 1, 1, 1{transposes}");
    format!(
        r#"#define IS_TF32 {is_tf32}
inline __device__ void start_product(f32 (&sums)[{sums}], {a_type} a, u64 b) {{
    asm volatile("{name} {operands};" : {outputs} : "l"(b), {a_inputs});
}}"#
    )
}
