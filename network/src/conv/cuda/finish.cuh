// A convolution's last phase: the bias, and any norm with its residual and ReLU.

// As `finish`, for a padding row.
inline __device__ void finish_padding(const Gathering& job, u64 run, u32 first) {
    const Sum zeros[CHUNK] = {};
    store_sums(zeros, reinterpret_cast<Value*>(job.result) + run * job.outputs, first, job.outputs);
}

// Stores the chunk of a group's channels that starts at `first`. A run is one group's part of a
// row.
template <bool IS_RESCALED>
__device__ void finish(const Gathering& job, u32 group, u64 run, u32 first, Sum (&sums)[CHUNK]) {
    if (first >= job.outputs) return;
    if constexpr (IS_RESCALED) {
        const u32 chunks = (job.outputs + CHUNK - 1) / CHUNK;
        const Chunk* residuals = reinterpret_cast<const Chunk*>(job.residual);
        const Chunk residual =
            residuals ? load_chunk(residuals + run * chunks + first / CHUNK) : Chunk{};
        const Rescaling* rescalings =
            reinterpret_cast<const Rescaling*>(job.rescalings) + group * job.outputs;
#pragma unroll
        for (u32 i = 0; i < CHUNK; ++i) {
            // Read anew for each row: a narrow tile has no registers to keep them in.
            const auto [scale, shift] = rescalings[min(first + i, job.outputs - 1)];
            sums[i] = sums[i] * scale + shift + residual.values[i];
            if (job.has_relu && sums[i] < 0) sums[i] = 0;
        }
    }
    store_sums(sums, reinterpret_cast<Value*>(job.result) + run * job.outputs, first, job.outputs);
}
