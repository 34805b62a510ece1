// A convolution's last phase: the bias, and any norm with its residual and ReLU.

// As `finish`, for a padding row.
template <u32 LEN>
__device__ void finish_padding(const Gathering& job, u64 run, u32 first) {
    const Sum zeros[LEN] = {};
    store_sums(zeros, reinterpret_cast<Value*>(job.result) + run * job.outputs, first, job.outputs);
}

// Stores up to a chunk of a group's channels, from `first` on. A run is one group's part of a row.
template <bool IS_RESCALED, u32 LEN>
__device__ void finish(const Gathering& job, u32 group, u64 run, u32 first, Sum (&sums)[LEN]) {
    if (first >= job.outputs) return;
    if constexpr (IS_RESCALED) {
        const u32 pieces = (job.outputs + CHUNK - 1) / CHUNK * (CHUNK / LEN);
        const auto* residuals = reinterpret_cast<const Values<LEN>*>(job.residual);
        const Values<LEN> residual =
            residuals ? load_values(residuals + run * pieces + first / LEN) : Values<LEN>{};
        const Rescaling* rescalings =
            reinterpret_cast<const Rescaling*>(job.rescalings) + group * job.outputs;
#pragma unroll
        for (u32 i = 0; i < LEN; ++i) {
            // Read anew for each row: a narrow tile has no registers to keep them in.
            const auto [scale, shift] = rescalings[min(first + i, job.outputs - 1)];
            sums[i] = sums[i] * scale + shift + residual.values[i];
            if (job.has_relu && sums[i] < 0) sums[i] = 0;
        }
    }
    store_sums(sums, reinterpret_cast<Value*>(job.result) + run * job.outputs, first, job.outputs);
}

// Whichever of those the job and the row need.
template <u32 LEN>
__device__ void finish_any(const Gathering& job, u32 group, u32 row, bool is_live, u32 first,
                           Sum (&sums)[LEN]) {
    const u64 run = u64(row) * job.groups + group;
    if (!is_live) return finish_padding<LEN>(job, run, first);
    job.rescalings ? finish<true>(job, group, run, first, sums)
                   : finish<false>(job, group, run, first, sums);
}
