// Group norm. A member gets parts in proportion to its rows, and they take turns in those alone.
// Between the two passes, a block adds the parts and channels of one member's group.

inline __device__ u32 first_part(const Grouped& grouped, u32 member) {
    return start_of(grouped.starts, member) / grouped.part_rows + member;
}

// The member of a block of either pass.
struct OwnMember {
    u32 index;
    OwnRows rows;

    __device__ OwnMember(const Job& job, const Grouped& grouped) {
        const u32 part = part_index(job);
        index = last_start_at_or_before(part, grouped.starts.len,
                                        [&](u32 member) { return first_part(grouped, member); });
        const u32 first = first_part(grouped, index),
                  turns = first_part(grouped, index + 1) - first;
        // The parts that a runner's padding has brought get no rows.
        const u64 start = start_of(grouped.starts, index);
        rows = {start, part - first < turns ? start_of(grouped.starts, index + 1) : start,
                part - first, turns};
    }

    // The number of a channel's group among those of all members.
    __device__ u64 group_of(const Grouped& grouped, u32 channel) const {
        return u64(index) * grouped.groups + channel / grouped.channels;
    }
};

// A group's values are measured from its first one. `row` is its member's first.
inline __device__ f64 origin_of(const Job& job, const Grouped& grouped, u64 row, u32 channel) {
    const u64 at = row * job.channels + channel - channel % grouped.channels;
    return Sum(reinterpret_cast<const Value*>(job.values)[at]);
}

KERNEL __launch_bounds__(THREADS, BLOCKS)
    sum_values(__grid_constant__ const Job job, Grouped grouped, f64* partials) {
    const OwnMember member(job, grouped);
    sum_own_values(job, {job, member.rows}, partials, [&](u32 at) {
        return member.rows.start < member.rows.end ? origin_of(job, grouped, member.rows.start, at)
                                                   : 0;
    });
}

KERNEL __launch_bounds__(THREADS, BLOCKS)
    sum_gradients(__grid_constant__ const Job job, Grouped grouped, const f64* moments,
                  f64* partials) {
    const OwnMember member(job, grouped);
    sum_own_gradients(job, {job, member.rows}, partials,
                      [&](u32 at) { return moments_at(moments, member.group_of(grouped, at)); });
}

// Over the block's member and group: the means of the two terms, each times `factor(channel)`.
template <class Factor>
__device__ Array<f64, 2> group_means(const Job& job, const Grouped& grouped, const f64* partials,
                                     Factor factor) {
    const u32 member = blockIdx.x / grouped.groups,
              first_channel = blockIdx.x % grouped.groups * grouped.channels;
    const u32 first = first_part(grouped, member), parts = first_part(grouped, member + 1) - first;
    f64 sums[2] = {};
#pragma unroll 4
    for (u32 at = threadIdx.x; at < parts * grouped.channels; at += THREADS) {
        const u32 channel = first_channel + at / parts;
        const f64* own = partials + u64(2 * channel) * job.parts + first + at % parts;
        sums[0] += factor(channel) * own[0];
        sums[1] += factor(channel) * own[job.parts];
    }
    const u64 rows = start_of(grouped.starts, member + 1) - start_of(grouped.starts, member);
    const f64 count = max(rows * grouped.channels, 1ull);
    const f64 first_total = block_prefix_sum(sums[0]).total;
    return {first_total / count, block_prefix_sum(sums[1]).total / count};
}

KERNEL __launch_bounds__(THREADS) settle_moments(__grid_constant__ const Job job, Grouped grouped,
                                                 const f64* partials, f64* moments) {
    const Array<f64, 2> means = group_means(job, grouped, partials, [](u32) { return 1.0; });
    if (threadIdx.x > 0) return;
    const u32 member = blockIdx.x / grouped.groups,
              channel = blockIdx.x % grouped.groups * grouped.channels;
    const u64 row = start_of(grouped.starts, member);
    const bool has_rows = row < start_of(grouped.starts, member + 1);
    const f64 spread = means[1] - means[0] * means[0];
    moments[2 * u64(blockIdx.x)] = has_rows ? origin_of(job, grouped, row, channel) + means[0] : 0;
    moments[2 * u64(blockIdx.x) + 1] = rsqrt((spread < 0 ? 0 : spread) + job.parameters.epsilon);
}

// Those of the gradients for the normalized values, and of their products with those.
KERNEL __launch_bounds__(THREADS) settle_means(__grid_constant__ const Job job, Grouped grouped,
                                               const f64* partials, Array<f64, 2>* means) {
    const auto weight_of = [&](u32 channel) { return norm_weight(job.parameters, channel); };
    const Array<f64, 2> own = group_means(job, grouped, partials, weight_of);
    if (threadIdx.x == 0) means[blockIdx.x] = own;
}

KERNEL __launch_bounds__(THREADS, BLOCKS)
    normalize_rows(__grid_constant__ const Job job, Grouped grouped, const f64* moments,
                   u8* result) {
    const OwnMember member(job, grouped);
    normalize_own(job, {job, member.rows}, result,
                  [&](u32 at) { return moments_at(moments, member.group_of(grouped, at)); });
}

KERNEL __launch_bounds__(THREADS, BLOCKS)
    spread_gradients(__grid_constant__ const Job job, Grouped grouped, const f64* moments,
                     const Array<f64, 2>* means, u8* for_features, u8* for_residual) {
    const OwnMember member(job, grouped);
    const auto retrace = [&](u32 at) {
        const u64 group = member.group_of(grouped, at);
        const Moments own = moments_at(moments, group);
        return Retraced(job, at, own, means[group][0] * own.inverse_deviation,
                        means[group][1] * own.inverse_deviation);
    };
    const auto finish = [](const Retraced& own, Sum gradient, Sum value) {
        return gradient * own.channel.scale - own.taken_back(value);
    };
    spread_own(job, {job, member.rows}, for_features, for_residual, retrace, finish);
}
