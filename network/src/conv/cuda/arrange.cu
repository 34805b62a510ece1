// What comes before and after the products: weights into the layout that a kernel reads, rows into
// whole chunks, and partial sums into a gradient.

inline __device__ Value narrowed(Weight weight, bool to_tf32) {
    if constexpr (SAME_TYPE<Value, f32>) {
        if (to_tf32) return Value(__uint_as_float(rounded_for_tf32(__float_as_uint(weight))));
    }
    return Value(Sum(weight));
}

// Folds the bias and any norm into one step for each channel. A thread owns a channel.
inline __device__ void fold_channels(const Weights& weights, u32 channels, u8* rescalings) {
    if (!rescalings || thread_index() >= channels) return;
    const u32 channel = thread_index();
    f64 scale = 1, shift = weights.bias ? parameter_at(weights.bias, channel) : 0;
    if (weights.norm.given[0]) {
        const Moments moments = given_moments(weights.norm, channel);
        scale = norm_weight(weights.norm, channel) * moments.inverse_deviation;
        shift = (shift - moments.mean) * scale + norm_bias(weights.norm, channel);
    }
    reinterpret_cast<Rescaling*>(rescalings)[channel] = {Sum(scale), Sum(shift)};
}

// Zero outside the weight.
inline __device__ Value weight_at(const Weights& weights, u32 group, u32 output, u32 input,
                                  u32 tap) {
    if (output >= weights.outputs || input >= weights.inputs) return Value(Sum(0));
    const u64 channels = u64(group) * weights.outputs * weights.inputs +
                         u64(output) * weights.output_step + u64(input) * weights.input_step;
    const u64 at = channels * weights.taps + (weights.is_mirrored ? weights.taps - 1 - tap : tap);
    return narrowed(reinterpret_cast<const Weight*>(weights.values)[at], weights.to_tf32);
}

// Writes the matrices of `gather_products` as they are to lie in shared memory, step after step. A
// thread owns a chunk. Neighbouring threads differ in the tap, as neighbouring weights do.
KERNEL arrange_matrices(Weights weights, Tiling tiling, Packed packed) {
    await_earlier_kernels();
    fold_channels(weights, weights.groups * weights.outputs, packed.rescalings);
    for (u64 at = thread_index(); at < packed.ticket_count; at += thread_count())
        packed.tickets[at] = 0;
    u64 rest = thread_index();
    const auto take = [&](u32 count) {
        const u32 digit = rest % count;
        rest /= count;
        return digit;
    };
    const u32 tap = take(weights.taps), chunk = take(tiling.line_chunks),
              line = take(tiling.columns);
    const u32 depth = take(tiling.depths);
    const u64 slice = rest;
    const u32 tile = take(tiling.column_tiles);
    if (rest * tiling.joined >= weights.groups) return;

    // A lane gets two columns of each block of eight. Those of several blocks make one run.
    const u32 len = min(CHUNK, tiling.columns / 4);
    const u32 run = line / (4 * len), block = line / 8 % (len / 2), lane = line % 8 / 2;
    const u32 column = tile * tiling.columns + (4 * run + lane) * len + 2 * block + line % 2;
    // The matrices of joined groups lie along the diagonal.
    const u32 before = min(column / weights.outputs, tiling.joined - 1);
    const u32 group = rest * tiling.joined + before, output = column - before * weights.outputs;
    const u32 first_input = (depth * tiling.line_chunks + chunk) * CHUNK - before * weights.inputs;
    Chunk values;
#pragma unroll
    for (u32 i = 0; i < CHUNK; ++i)
        values.values[i] = weight_at(weights, group, output, first_input + i, tap);
    const u64 step = (slice * weights.taps + tap) * tiling.depths + depth;
    reinterpret_cast<Chunk*>(packed.matrices)[(step * tiling.columns + line) * tiling.line_chunks +
                                              swizzled(line, chunk, tiling.line_chunks)] = values;
}

// Writes a row of `width` weights for each tap of a depthwise layer. A thread owns a weight.
KERNEL arrange_rows(Weights weights, u32 width, Packed packed) {
    fold_channels(weights, weights.groups, packed.rescalings);
    const u64 tap = thread_index() % weights.taps, channel = thread_index() / weights.taps;
    if (channel >= width) return;
    reinterpret_cast<Value*>(packed.matrices)[tap * width + channel] =
        channel < weights.groups ? weight_at(weights, channel, 0, 0, tap) : Value(Sum(0));
}

// Fills each of `runs` runs of `channels` values up to `chunks`. A thread owns a chunk.
KERNEL pad_runs(const u8* values, u64 runs, u32 channels, u32 chunks, u8* padded) {
    const u64 run = thread_index() / chunks, first = thread_index() % chunks * CHUNK;
    if (run >= runs) return;
    Chunk chunk = {};
#pragma unroll
    for (u32 i = 0; i < CHUNK; ++i) {
        if (first + i < channels)
            chunk.values[i] = reinterpret_cast<const Value*>(values)[run * channels + first + i];
    }
    reinterpret_cast<Chunk*>(padded)[thread_index()] = chunk;
}

// Adds each tap's partial sums, of `len` elements each, into `(len, taps)`. A block owns some
// elements of a few taps, and `parts` threads share each of those.
KERNEL add_partials(Slots slots, const u8* partials, u64 len, Adding shape, u8* gradient) {
    __shared__ Sum sums[ADDED][THREADS + 1];
    const u32 taps = slots.taps.len, tap_tiles = (taps + shape.taps - 1) / shape.taps;
    const u32 width = THREADS / (shape.parts * shape.taps), team = threadIdx.x / width;
    const u32 first_tap = blockIdx.x % tap_tiles * shape.taps;
    const u64 first_element = u64(blockIdx.x / tap_tiles) * width * ADDED;

    const u32 tap = min(first_tap + team / shape.parts, taps - 1);
    const u32 first = first_slot(slots, tap), own = first_slot(slots, tap + 1) - first;
    const u64 element = first_element + threadIdx.x % width;
    Sum added[ADDED] = {};
#pragma unroll 2
    for (u32 i = team % shape.parts; i < own * slots.segments; i += shape.parts) {
        const Sum* partial =
            reinterpret_cast<const Sum*>(partials) + (i / own * slots.len + first + i % own) * len;
#pragma unroll
        for (u32 j = 0; j < ADDED; ++j)
            added[j] += element + j * width < len ? __ldg(partial + element + j * width) : 0;
    }
#pragma unroll
    for (u32 j = 0; j < ADDED; ++j) sums[j][threadIdx.x] = added[j];
    __syncthreads();

    // Now neighbouring threads differ in the tap, as the gradient's elements do.
    for (u32 at = threadIdx.x; at < ADDED * width * shape.taps; at += THREADS) {
        const u32 nth_tap = at % shape.taps, nth = at / shape.taps;
        if (first_tap + nth_tap >= taps || first_element + nth >= len) continue;
        const Sum* parts = sums[nth / width] + nth_tap * shape.parts * width + nth % width;
        Sum sum = 0;
        for (u32 part = 0; part < shape.parts; ++part) sum += parts[part * width];
        reinterpret_cast<Weight*>(gradient)[(first_element + nth) * taps + first_tap + nth_tap] =
            Weight(sum);
    }
}
