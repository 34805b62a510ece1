// Weighted sums of rows of features, and their transpose. A thread owns one group of channels of
// one row of the result.

__device__ f32 plus_scaled(f32 sum, f32 weight, f32 value) { return fmaf(weight, value, sum); }
__device__ float4 plus_scaled(float4 sum, f32 weight, float4 value) {
    return {fmaf(weight, value.x, sum.x), fmaf(weight, value.y, sum.y),
            fmaf(weight, value.z, sum.z), fmaf(weight, value.w, sum.w)};
}

__device__ void add_atomically(f32* sum, f32 value) { atomicAdd(sum, value); }
__device__ void add_atomically(float4* sum, float4 value) {
#if __CUDA_ARCH__ >= 900 && (__CUDACC_VER_MAJOR__ > 12 || __CUDACC_VER_MINOR__ >= 1)
    atomicAdd(sum, value);
#else
    atomicAdd(&sum->x, value.x), atomicAdd(&sum->y, value.y), atomicAdd(&sum->z, value.z),
        atomicAdd(&sum->w, value.w);
#endif
}

// Calls `visit(weight, group)` for each term, with the number of its group among the features.
template <class Visit>
__device__ void for_each_term(const Terms& terms, Visit visit) {
    const u64 result_row = thread_index() / terms.groups, group = thread_index() % terms.groups;
    const u32* rows = terms.rows + result_row / terms.parts * terms.k;
#pragma unroll 4
    for (u32 j = 0; j < terms.k; ++j) {
        const u32 row = __ldg(rows + j);
        const f32 weight = terms.weights ? __ldg(terms.weights + result_row * terms.k + j) : 1;
        if (row != NO_ROW) visit(weight, row * terms.groups + group);
    }
}

// Sums start at -0, which adding any value leaves as that value.
template <class Group>
__device__ void gather(const Terms& terms, const f32* features, f32* result, Group sum) {
    for_each_term(terms, [&](f32 weight, u64 group) {
        sum = plus_scaled(sum, weight, __ldg(reinterpret_cast<const Group*>(features) + group));
    });
    reinterpret_cast<Group*>(result)[thread_index()] = sum;
}

template <class Group>
__device__ void scatter(const Terms& terms, const f32* upstream, f32* features) {
    const Group gradient = reinterpret_cast<const Group*>(upstream)[thread_index()];
    for_each_term(terms, [&](f32 weight, u64 group) {
        add_atomically(reinterpret_cast<Group*>(features) + group,
                       plus_scaled(Group{}, weight, gradient));
    });
}

KERNEL blend(Terms terms, const f32* features, f32* result) {
    if (thread_index() >= terms.result_rows * terms.groups) return;
    if (terms.width == 4)
        return gather(terms, features, result, float4{-0.0f, -0.0f, -0.0f, -0.0f});
    gather(terms, features, result, -0.0f);
}

KERNEL blend_transposed(Terms terms, const f32* upstream, f32* features) {
    if (thread_index() >= terms.result_rows * terms.groups) return;
    if (terms.width == 4) return scatter<float4>(terms, upstream, features);
    scatter<f32>(terms, upstream, features);
}

template <class Group>
__device__ void collect(const Terms& terms, const u32* order, const u32* starts,
                        const f32* upstream, f32* features) {
    const u64 row = thread_index() / terms.groups, group = thread_index() % terms.groups;
    Group sum = reinterpret_cast<Group*>(features)[thread_index()];
    for (u32 at = starts[row], end = starts[row + 1]; at < end; ++at) {
        const u32 term = order[at];
        for (u32 part = 0; part < terms.parts; ++part) {
            const u64 result_row = u64(term / terms.k) * terms.parts + part;
            const f32 weight =
                terms.weights ? terms.weights[result_row * terms.k + term % terms.k] : 1;
            const Group* gradients = reinterpret_cast<const Group*>(upstream);
            sum = plus_scaled(sum, weight, __ldg(gradients + result_row * terms.groups + group));
        }
    }
    reinterpret_cast<Group*>(features)[thread_index()] = sum;
}

// The transpose without atomics. Here a thread owns a group of channels of one of the features'
// `rows`, and adds its terms in the order that they are listed in.
KERNEL blend_in_order(Terms terms, const u32* order, const u32* starts, u64 rows,
                      const f32* upstream, f32* features) {
    if (thread_index() >= rows * terms.groups) return;
    if (terms.width == 4) return collect<float4>(terms, order, starts, upstream, features);
    collect<f32>(terms, order, starts, upstream, features);
}
