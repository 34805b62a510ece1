// What norms and their gradients share. Every pass is bound by memory, so all share one shape: a
// block owns `width` pieces of each `parts`th run of rows, and a thread keeps to one piece, whose
// channels' numbers stay in its registers.
//
// A thread sums its few rows in `Sum`, and all further adding is in f64 and in a fixed order.

constexpr u32 TILE_CHANNELS = WARP * PIECE;
static_assert(TILE_CHANNELS <= THREADS, "a thread for each of the block's channels");

inline __device__ u32 part_index(const Job& job) { return blockIdx.x / (gridDim.x / job.parts); }

// Some rows, and which of the parts that take turns in them this block is.
struct OwnRows {
    u64 start, end;
    u32 turn, turns;
};

struct OwnColumn {
    u32 pieces, piece, part, first_channel;
    // `mirror - row` is as far from the last row as `row` is from the first.
    u64 first_row, end_row, stride, mirror;

    __device__ OwnColumn(const Job& job, const OwnRows& rows) : pieces(job.channels / PIECE) {
        const u32 tiles = gridDim.x / job.parts, takers = THREADS / job.width;
        const u32 first_piece = blockIdx.x % tiles * job.width;
        piece = first_piece + threadIdx.x % job.width;
        part = part_index(job);
        first_channel = first_piece * PIECE;
        stride = u64(rows.turns) * takers;
        end_row = rows.end, mirror = rows.start + rows.end - 1;
        first_row = piece < pieces ? rows.start + u64(rows.turn) * takers + threadIdx.x / job.width
                                   : end_row;
    }
};

// One piece of each of the arrays that a job has.
struct Row {
    Piece values, residual, upstream;
};

// Calls `use(index of the piece, row)` for the thread's rows. Sums go backward: they start with
// what was written last, and leave in the L2 cache what the next pass starts with.
template <bool IS_BACKWARD = false, class Use>
__device__ void for_each_row(const Job& job, const OwnColumn& share, Use use) {
    for (u64 first = share.first_row; first < share.end_row; first += IN_FLIGHT * share.stride) {
        const auto index_of = [&](u64 row) {
            return (IS_BACKWARD ? share.mirror - row : row) * share.pieces + share.piece;
        };
        Row rows[IN_FLIGHT] = {};
#pragma unroll
        for (u32 i = 0; i < IN_FLIGHT; ++i) {
            const u64 row = first + i * share.stride;
            if (row >= share.end_row) continue;
            rows[i].values = load_piece(job.values, index_of(row));
            if (job.residual) rows[i].residual = load_piece(job.residual, index_of(row));
            if (job.upstream) rows[i].upstream = load_piece(job.upstream, index_of(row));
        }
#pragma unroll
        for (u32 i = 0; i < IN_FLIGHT; ++i) {
            const u64 row = first + i * share.stride;
            if (row < share.end_row) use(index_of(row), rows[i]);
        }
    }
}

// Gives a thread `make(channel)` for each channel of its piece. Each is made once in a block.
template <class T, class Make>
__device__ void load_channels(const Job& job, const OwnColumn& share, T (&own)[PIECE], Make make) {
    __shared__ T made[PIECE][WARP];
    const u32 channel = share.first_channel + threadIdx.x;
    if (threadIdx.x < job.width * PIECE)
        made[threadIdx.x % PIECE][threadIdx.x / PIECE] =
            channel < job.channels ? make(channel) : T{};
    __syncthreads();
#pragma unroll
    for (u32 i = 0; i < PIECE; ++i) own[i] = made[i][threadIdx.x % job.width];
}

// Adds the threads' two sums for each channel, and stores them as the block's part.
__device__ void store_partials(const Job& job, const OwnColumn& share, f64 (&sums)[PIECE][2],
                               f64* partials) {
    __shared__ f64 of_warps[THREADS / WARP][2 * PIECE][WARP + 1];
#pragma unroll
    for (u32 i = 0; i < 2 * PIECE; ++i) {
        f64 sum = sums[i / 2][i % 2];
        for (u32 distance = job.width; distance < WARP; distance *= 2)
            sum += __shfl_xor_sync(ALL_LANES, sum, distance);
        of_warps[warp_index()][i][lane_index()] = sum;
    }
    __syncthreads();
    const u32 first = 2 * share.first_channel;
    const u32 len = min(2 * PIECE * job.width, 2 * job.channels - first);
    for (u32 at = threadIdx.x; at < len; at += THREADS) {
        f64 sum = 0;
        for (const auto& of_warp : of_warps) sum += of_warp[at % (2 * PIECE)][at / (2 * PIECE)];
        partials[u64(first + at) * job.parts + share.part] = sum;
    }
}

// What rounding takes from a mean. It counts where the deviation is far smaller than that.
inline __device__ f64 rest_of(f64 mean) { return mean - Sum(mean); }

// What a norm does to one channel. The backward pass repeats it, bit for bit, to find where the
// ReLU was shut.
struct Channel {
    Sum mean, scale, bias;

    Channel() = default;
    __device__ Channel(const NormParameters& norm, u32 channel, Moments moments)
        : mean(moments.mean),
          scale(norm_weight(norm, channel) * moments.inverse_deviation),
          bias(fma(-rest_of(moments.mean), f64(scale), norm_bias(norm, channel))) {}

    __device__ Sum before_relu(const Row& row, u32 i) const {
        return fma(row.values[i] - mean, scale, bias) + row.residual[i];
    }

    __device__ Sum gradient(const Job& job, const Row& row, u32 i) const {
        return job.has_relu && before_relu(row, i) <= 0 ? 0 : row.upstream[i];
    }
};

inline __device__ Moments moments_at(const f64* moments, u64 at) {
    return {moments[2 * at], moments[2 * at + 1]};
}

// The sums of the values' distances from their origin, and of the squares of those. A thread sums
// in `Sum`, and so from its own first value.
template <class Origin>
__device__ void sum_own_values(const Job& job, const OwnColumn& share, f64* partials,
                               Origin origin_of) {
    Piece first = {};
    Sum gaps[PIECE] = {}, squares[PIECE] = {};
    u32 count = 0;
    for_each_row<true>(job, share, [&](u64, const Row& row) {
        if (count++ == 0) first = row.values;
#pragma unroll
        for (u32 i = 0; i < PIECE; ++i) {
            const Sum gap = row.values[i] - first[i];
            gaps[i] += gap;
            squares[i] += gap * gap;
        }
    });
    f64 sums[PIECE][2];
#pragma unroll
    for (u32 i = 0; i < PIECE; ++i) {
        const f64 base = first[i] - origin_of(min(share.piece * PIECE + i, job.channels - 1));
        sums[i][0] = count * base + gaps[i];
        sums[i][1] = (sums[i][0] + gaps[i]) * base + squares[i];
    }
    store_partials(job, share, sums, partials);
}

// The sums of the gradients, and of their products with the normalized values.
template <class MomentsOf>
__device__ void sum_own_gradients(const Job& job, const OwnColumn& share, f64* partials,
                                  MomentsOf moments_of) {
    Channel channels[PIECE];
    load_channels(job, share, channels,
                  [&](u32 at) { return Channel(job.parameters, at, moments_of(at)); });
    Sum gradients[PIECE] = {}, products[PIECE] = {};
    for_each_row<true>(job, share, [&](u64, const Row& row) {
#pragma unroll
        for (u32 i = 0; i < PIECE; ++i) {
            const Sum gradient = channels[i].gradient(job, row, i);
            gradients[i] += gradient;
            products[i] += gradient * (row.values[i] - channels[i].mean);
        }
    });
    f64 sums[PIECE][2];
#pragma unroll
    for (u32 i = 0; i < PIECE; ++i) {
        const u32 channel = min(share.piece * PIECE + i, job.channels - 1);
        sums[i][0] = gradients[i];
        const Moments own = moments_of(channel);
        sums[i][1] = (products[i] - gradients[i] * rest_of(own.mean)) * own.inverse_deviation;
    }
    store_partials(job, share, sums, partials);
}

inline __device__ void store_gradient(const ForAffine& to, u32 sum, f64 value) {
    if (to.bias) reinterpret_cast<Weight*>(sum % 2 ? to.weight : to.bias)[sum / 2] = Weight(value);
}

// A warp owns one of the sums.
KERNEL add_partials(__grid_constant__ const Job job, const f64* partials, f64* totals,
                    ForAffine for_affine) {
    const u64 at = thread_index() / WARP;
    if (at >= 2 * job.channels) return;
    f64 sum = 0;
#pragma unroll 4
    for (u32 part = lane_index(); part < job.parts; part += WARP)
        sum += partials[at * job.parts + part];
    sum = warp_sum(sum);
    if (lane_index() > 0) return;
    totals[at] = sum;
    if (at == 0) totals[2 * job.channels] = job.rows;
    store_gradient(for_affine, at, sum);
}

template <class MomentsOf>
__device__ void normalize_own(const Job& job, const OwnColumn& share, u8* result,
                              MomentsOf moments_of) {
    Channel channels[PIECE];
    load_channels(job, share, channels,
                  [&](u32 at) { return Channel(job.parameters, at, moments_of(at)); });
    for_each_row(job, share, [&](u64 index, const Row& row) {
        Sum values[PIECE];
#pragma unroll
        for (u32 i = 0; i < PIECE; ++i) {
            values[i] = channels[i].before_relu(row, i);
            if (job.has_relu && values[i] < 0) values[i] = 0;
        }
        store_piece(result, index, values);
    });
}

// The part of a gradient that the statistics take back is `level + slope * (x - mean)`.
struct Retraced {
    Channel channel;
    Sum level, slope;

    Retraced() = default;
    // From the mean gradient, and its mean product with the normalized values.
    __device__ Retraced(const Job& job, u32 at, Moments moments, f64 gradient, f64 product)
        : channel(job.parameters, at, moments),
          level(gradient - product * moments.inverse_deviation * rest_of(moments.mean)),
          slope(product * moments.inverse_deviation) {}

    __device__ Sum taken_back(Sum value) const { return level + slope * (value - channel.mean); }
};

// `finish(retraced, gradient, value)` gives a gradient for the features. `for_residual` may be
// null.
template <class Retrace, class Finish>
__device__ void spread_own(const Job& job, const OwnColumn& share, u8* for_features,
                           u8* for_residual, Retrace retrace, Finish finish) {
    Retraced channels[PIECE];
    load_channels(job, share, channels, retrace);
    for_each_row(job, share, [&](u64 index, const Row& row) {
        Sum gradients[PIECE];
#pragma unroll
        for (u32 i = 0; i < PIECE; ++i) gradients[i] = channels[i].channel.gradient(job, row, i);
        if (for_residual) store_piece(for_residual, index, gradients);
#pragma unroll
        for (u32 i = 0; i < PIECE; ++i)
            gradients[i] = finish(channels[i], gradients[i], row.values[i]);
        store_piece(for_features, index, gradients);
    });
}
