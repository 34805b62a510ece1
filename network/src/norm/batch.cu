// Batch norm. All parts take turns in all rows.

inline __device__ OwnColumn own_column(const Job& job) {
    return {job, {0, job.rows, part_index(job), job.parts}};
}

// What a channel's values are measured from; see `Origin` in mod.rs.
inline __device__ f64 origin_of(const Job& job, u32 channel) {
    if (job.first_totals)
        return job.first_totals[2 * channel] / max(job.first_totals[2 * job.channels], 1.0);
    return job.first_row ? f64(Sum(reinterpret_cast<const Value*>(job.first_row)[channel])) : 0;
}

KERNEL __launch_bounds__(THREADS, BLOCKS)
    sum_values(__grid_constant__ const Job job, f64* partials) {
    sum_own_values(job, own_column(job), partials, [&](u32 at) { return origin_of(job, at); });
}

KERNEL __launch_bounds__(THREADS, BLOCKS)
    sum_gradients(__grid_constant__ const Job job, const f64* moments, f64* partials) {
    sum_own_gradients(job, own_column(job), partials,
                      [&](u32 at) { return moments_at(moments, at); });
}

// The whole sums of a block's channels.
struct Totals {
    const f64* sums;
    u32 first = 0;
    f64 rows;

    // Called by the whole block. If it does the adding itself, the first part's blocks also store
    // the gradients.
    __device__ Totals(const Job& job, const OwnColumn& share, const Sums& given,
                      const ForAffine& for_affine)
        : sums(given.values), rows(job.rows) {
        if (!given.are_partial) {
            if (sums) rows = sums[2 * job.channels];
            return;
        }
        constexpr u32 TEAM = THREADS / (2 * FEW_CHANNELS);
        __shared__ f64 added[2 * FEW_CHANNELS];
        first = 2 * share.first_channel;
        const u32 own = threadIdx.x / TEAM, at = first + own;
        const bool exists = at < 2 * job.channels;
        f64 sum = 0;
#pragma unroll 8
        for (u32 part = threadIdx.x % TEAM; exists && part < job.parts; part += TEAM)
            sum += sums[u64(at) * job.parts + part];
        for (u32 distance = 1; distance < TEAM; distance *= 2)
            sum += __shfl_xor_sync(ALL_LANES, sum, distance);
        if (exists && threadIdx.x % TEAM == 0) {
            added[own] = sum;
            if (share.part == 0) store_gradient(for_affine, at, sum);
        }
        sums = added;
        __syncthreads();
    }

    __device__ f64 mean_of(u32 sum) const { return sums ? sums[sum - first] / max(rows, 1.0) : 0; }
};

// The moments of a channel's rows. One block also moves the running ones.
__device__ Moments settle(const Job& job, u32 channel, const Totals& totals, const Moving* moving) {
    const f64 rows = totals.rows, gap = totals.mean_of(2 * channel);
    const f64 mean = origin_of(job, channel) + gap;
    const f64 spread = totals.mean_of(2 * channel + 1) - gap * gap;
    const f64 variance = spread < 0 ? 0 : spread;
    if (moving && moving->arrays[0] && rows > 1) {
        const f64 news[] = {mean, variance * rows / (rows - 1)};
#pragma unroll
        for (u32 i = 0; i < 2; ++i) {
            Weight& old = reinterpret_cast<Weight*>(moving->arrays[i])[channel];
            old = Weight(f64(old) * (1 - moving->momentum) + news[i] * moving->momentum);
        }
    }
    return {mean, rsqrt(variance + job.parameters.epsilon)};
}

KERNEL __launch_bounds__(THREADS, BLOCKS)
    normalize_rows(__grid_constant__ const Job job, Sums sums,
                   __grid_constant__ const Moving moving, f64* moments, u8* result) {
    const OwnColumn share = own_column(job);
    const Totals totals(job, share, sums, {});
    normalize_own(job, share, result, [&](u32 at) {
        const Moments own = sums.values
                                ? settle(job, at, totals, share.part == 0 ? &moving : nullptr)
                                : given_moments(job.parameters, at);
        if (share.part == 0)
            moments[2 * at] = own.mean, moments[2 * at + 1] = own.inverse_deviation;
        return own;
    });
}

KERNEL __launch_bounds__(THREADS, BLOCKS)
    spread_gradients(__grid_constant__ const Job job, const f64* moments, Sums sums,
                     u8* for_features, u8* for_residual, ForAffine for_affine) {
    const OwnColumn share = own_column(job);
    const Totals totals(job, share, sums, for_affine);
    const auto retrace = [&](u32 at) {
        return Retraced(job, at, moments_at(moments, at), totals.mean_of(2 * at),
                        totals.mean_of(2 * at + 1));
    };
    const auto finish = [](const Retraced& own, Sum gradient, Sum value) {
        return (gradient - own.taken_back(value)) * own.channel.scale;
    };
    spread_own(job, share, for_features, for_residual, retrace, finish);
}
