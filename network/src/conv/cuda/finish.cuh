// A convolution's last phase: the bias, and any norm with its residual and ReLU.

// For one chunk of a result's channels: those from `first` on, within a group's.
struct Finish {
    Rescaling rescalings[CHUNK];
    u32 first;

    __device__ Finish(const Gathering& job, u32 group, u32 first) : first(first) {
        const Rescaling* all = reinterpret_cast<const Rescaling*>(job.rescalings);
#pragma unroll
        for (u32 i = 0; i < CHUNK; ++i) {
            const bool exists = all && first + i < job.outputs;
            rescalings[i] = exists ? all[group * job.outputs + first + i] : Rescaling{1, 0};
        }
    }

    // A run is one group's part of a row.
    __device__ Chunk load_residual(const Gathering& job, u64 run) const {
        if (!job.residual || first >= job.outputs) return {};
        const u32 chunks = (job.outputs + CHUNK - 1) / CHUNK;
        return load_chunk(reinterpret_cast<const Chunk*>(job.residual) + run * chunks +
                          first / CHUNK);
    }

    __device__ void store(const Gathering& job, u64 run, Sum (&sums)[CHUNK],
                          const Chunk& residual) const {
#pragma unroll
        for (u32 i = 0; i < CHUNK; ++i) {
            sums[i] = sums[i] * rescalings[i].scale + rescalings[i].shift + residual.values[i];
            if (job.has_relu && sums[i] < 0) sums[i] = 0;
        }
        store_sums(sums, reinterpret_cast<Value*>(job.result) + run * job.outputs, first,
                   job.outputs);
    }
};
