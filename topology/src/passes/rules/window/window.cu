// Any window that takes a few input leaves for one output leaf.
//
// A window is separable: an output voxel is active if, along each axis, it is related to the place
// of an active input voxel. So the three axes are done one after another, on whole words. A leaf's
// mask is 8 planes (x) of 64 bits, each with a byte for a row (y) and a bit for a column (z).
//
// Take a window that reaches one voxel up along y and along z, on a plane cut to 4 x 4:
//
//      input       1. join rows    2. transpose    3. join rows    4. transpose
//     . # . .        . # . .         . . . .         . . . .         . # # .
//     . . . .        . # . .         # # . .         # # . .         . # # .
//     . . . .        . . . .         . . . .         # # . .         . . . .
//     . . . .        . . . .         . . . .         . . . .         . . . .
//
// Steps 1 and 3 make each row the union of some rows, which is a few byte permutations (`Joining`).
// Between steps 3 and 4, each output plane becomes the union of some planes, which does x. Which
// rows and planes join depends only on a leaf's place along that axis in its lower node, so a block
// works that out once (`Tables`). The input is taken four planes at a time, to save registers.

constexpr u32 PLACES = 1 << LOWER_LOG2;
// A lower node is 2 to this power voxels wide.
constexpr u32 LOWER_SPAN = LEAF_LOG2 + LOWER_LOG2;

// Half a leaf: planes 0 to 3, or 4 to 7.
constexpr u32 HALF_PLANES = 4;
using Half = Array<u64, HALF_PLANES>;

// Makes each row of a plane the union of some rows of another. If row 0 takes {0} and row 1 takes
// {0, 1}, that is the union of two permutations, which give those rows (0, 1) and (0, 0).
struct alignas(16) Joining {
    // All bits of the rows that take any row. The others get nothing.
    u64 reached;
    u32 len;
    // Nibble i of each is the row that goes to row i, as `__byte_perm` wants it.
    u32 permutations[8];

    // Row i of `sources` holds the rows that make row i.
    __device__ void set(u64 sources) {
        reached = 0, len = 0;
#pragma unroll
        for (u32 i = 0; i < 8; ++i) reached |= sources >> 8 * i & 0xff ? 0xffull << 8 * i : 0;
        // A row that has run out of sources takes its last one again.
        for (u32 nibbles = 0; sources != 0; permutations[len++] = nibbles) {
#pragma unroll
            for (u32 i = 0; i < 8; ++i) {
                const u32 row = sources >> 8 * i & 0xff, highest = 31 - __clz(row);
                if (row == 0) continue;
                nibbles = (nibbles & ~(0xf << 4 * i)) | highest << 4 * i;
                sources ^= u64(1 << highest) << 8 * i;
            }
        }
    }

    __device__ void add(Half& to, const Half& from) const {
#pragma unroll 1
        for (u32 i = 0; i < len; ++i) {
#pragma unroll
            for (u32 x = 0; x < HALF_PLANES; ++x) {
                const auto four_rows = [&](u32 first) {
                    return __byte_perm(from[x], from[x] >> 32, permutations[i] >> 4 * first);
                };
                to[x] |= (u64(four_rows(4)) << 32 | four_rows(0)) & reached;
            }
        }
    }
};

// By axis, and by an output leaf's place in the draft. Its methods are called by the whole block.
struct Tables {
    Coord first_lower, last_lower;
    // The input voxels that a leaf takes, counted from `first_lower`.
    struct alignas(8) Run {
        i32 first, last;
    } runs[3][PLACES];
    // For each input leaf of a run: along x its relation, and along y and z what that does.
    u64 planes[PLACES][MOST_LEAVES];
    Joining rows[2][PLACES][MOST_LEAVES];
    Node nodes[MOST_LOWERS][MOST_LOWERS][MOST_LOWERS];

    static __device__ i32 leaf_at(Coord lower, u32 axis, u32 place) {
        return PLACES * (axis == 0 ? lower[0] : axis == 1 ? lower[1] : lower[2]) + place;
    }

    // A thread for each axis and place. The rest of their two warps comes along for the shuffle.
    __device__ void find_runs(const Reach& reach, Coord lower) {
        if (threadIdx.x >= 2 * WARP) return;
        const u32 axis = threadIdx.x / PLACES % 3, place = threadIdx.x % PLACES;
        const i32 origin = 8 * leaf_at(lower, axis, place);
        const auto [from, to] = image(inverse(reach.axes[axis]), origin, origin + 7);
        const i32 base = __shfl_sync(ALL_LANES, from, 0, PLACES) >> LOWER_SPAN;
        if (threadIdx.x >= 3 * PLACES) return;
        const u32 start = u32(base) << LOWER_SPAN;
        runs[axis][place] = {i32(from - start), from > to ? -1 : i32(to - start)};
        if (place == PLACES - 1) first_lower[axis] = base, last_lower[axis] = to >> LOWER_SPAN;
    }

    __device__ void relate(const Reach& reach, Coord lower) {
        for (u32 i = threadIdx.x; i < 3 * PLACES * MOST_LEAVES; i += blockDim.x) {
            const u32 source = i / (3 * PLACES), axis = i / PLACES % 3, place = i % PLACES;
            const auto [first, last] = runs[axis][place];
            const i32 leaf = (first >> LEAF_LOG2) + source;
            if (leaf > last >> LEAF_LOG2) continue;
            const u64 touched = relation(reach.axes[axis], first_lower[axis] * PLACES + leaf,
                                         leaf_at(lower, axis, place));
            if (axis == 0)
                planes[place][source] = touched;
            else
                rows[axis - 1][place][source].set(transposed(touched));
        }
    }

    // The last threads start, since they have the least to relate.
    __device__ void find_nodes(const Voxels& input, u32 member) {
        constexpr u32 SIDE = MOST_LOWERS;
        for (u32 i = blockDim.x - 1 - threadIdx.x; i < SIDE * SIDE * SIDE; i += blockDim.x) {
            const Coord offset = {i32(i / SIDE / SIDE), i32(i / SIDE % SIDE), i32(i % SIDE)};
            if (!is_empty({first_lower + offset, last_lower}))
                nodes[offset[0]][offset[1]][offset[2]] =
                    find_node(input, member, first_lower + offset);
        }
    }
};

struct Gather {
    static constexpr u32 BLOCKS = 3;

    const Voxels& input;
    const Tables* tables;

    __device__ Gather(const DeviceStep& step, u32 member, Coord lower) : input(step.input) {
        __shared__ Tables own;
        own.find_runs(step.reach, lower);
        __syncthreads();
        own.relate(step.reach, lower);
        own.find_nodes(input, member);
        tables = &own;
    }

    // Step 1: the input planes from `x` on, in the leaves at `z`, with their rows joined for
    // `place`.
    template <class Find>
    __device__ Half rows_at(i32 x, u32 place, i32 z, Find find) const {
        const auto [first, last] = tables->runs[1][place];
        const Joining* joining = tables->rows[0][place];
        Half rows = {};
#pragma unroll 1
        for (i32 y = first >> LEAF_LOG2; y <= last >> LEAF_LOG2; ++y, ++joining) {
            const Coord at = {x >> LEAF_LOG2, y, z}, lower = at >> LOWER_LOG2;
            const Leaf* leaf = find(tables->nodes[lower[0]][lower[1]][lower[2]], at);
            if (!leaf) continue;
            const ulonglong2 low = load_planes(leaf->mask, x & 4),
                             high = load_planes(leaf->mask, (x & 4) + 2);
            joining->add(rows, {low.x, low.y, high.x, high.y});
        }
        return rows;
    }

    // Steps 2 and 3: the same, transposed, with their columns joined too.
    template <class Find>
    __device__ Half columns_at(i32 x, Coord place, Find find) const {
        const auto [first, last] = tables->runs[2][place[2]];
        const Joining* joining = tables->rows[1][place[2]];
        Half columns = {};
#pragma unroll 1
        for (i32 z = first >> LEAF_LOG2; z <= last >> LEAF_LOG2; ++z, ++joining) {
            Half rows = rows_at(x, place[1], z, find);
            if ((rows[0] | rows[1] | rows[2] | rows[3]) == 0) continue;
#pragma unroll
            for (u64& plane : rows.items) plane = transposed(plane);
            joining->add(columns, rows);
        }
        return columns;
    }

    __device__ Mask operator()(Coord at) const {
        const Coord place = child_at({}, slot_of(at, LOWER_LOG2), LOWER_LOG2);
        const auto [first, last] = tables->runs[0][place[0]];
        // A relation has a byte for each input plane, so each half of a leaf is one u32 of it, and
        // those of consecutive leaves follow each other. The run may start in a second half.
        const u32* halves = reinterpret_cast<const u32*>(tables->planes[place[0]]);
        const u32* touched = halves + first % 8 / HALF_PLANES;
        Mask mask = {};
#pragma unroll 1
        for (i32 x = first & -i32(HALF_PLANES); x <= last; x += HALF_PLANES, ++touched) {
            const Half columns =
                with_child_finder(input, [&](auto find) { return columns_at(x, place, find); });
#pragma unroll
            for (u32 bit = 0; bit < 8 * HALF_PLANES; ++bit) {
                const u32 from = bit / 8, to = bit % 8;
                if (*touched >> bit & 1) mask.planes[to] |= columns[from];
            }
        }
#pragma unroll
        for (u64& plane : mask.planes.items) plane = transposed(plane);
        return mask;
    }
};
