// One ray's way to its first zero.
//
// It steps over the widest cube around it that holds no crossed cell. A lane that has come to one
// waits until a sixth of its warp has, and they then read their corners together.

struct Tracer : Stepper {
    const Tree tree;
    // The member's own.
    const Leaf* leaves;
    const f32* values;
    const Crossed* crossed;
    const Blocks* blocks;
    // How many more steps it may take before it stops short.
    i32 stamina;
    // The field's sign in the latest cell and in the first, or 0 for a cell that is not crossed.
    f32 side = 0, first_side = nanf("");
    bool is_crossed;

    // Around the cell. The spans are those from anywhere in
    // this leaf, and from anywhere in this lower node if there is none.
    const UpperNode* upper;
    const LowerNode* lower;
    u32 lower_number, leaf_number;
    u64 block;
    u32 leaf_span, gap_span;

    // After the `changed` bits of the cell's coordinates have.
    __device__ void look_around(u32 changed) {
        const Coord here = voxel();
        if (changed >> UPPER_SPAN) upper = tree.find_upper(here >> UPPER_SPAN);
        if (changed >> LOWER_SPAN) {
            lower = child_of(upper, here >> LOWER_SPAN), lower_number = lower - tree.lowers();
            gap_span = upper ? LOWER_SPAN : UPPER_SPAN;
        }
        if (changed >> BLOCK_SPAN)
            block = lower ? __ldg(&blocks[lower_number].leaves[bit_of(here >> BLOCK_SPAN)]) : 0;
        if (changed >> LEAF_LOG2) {
            leaf_span = lower ? LEAF_LOG2 + empty_span(block, here >> LEAF_LOG2) : gap_span;
            if (leaf_span < LEAF_LOG2) leaf_number = child_of(lower, here >> LEAF_LOG2) - leaves;
        }
        i32 found = leaf_span;
        if (leaf_span < LEAF_LOG2)
            found = empty_span(__ldg(&crossed[leaf_number].bricks[slot_of(here >> BRICK_SPAN, 1)]),
                               here);
        is_crossed = found < 0, span = max(found, 0);
    }

    // Where the ray is in its cell. It is exactly on the face by which it came in, since rounding
    // could take it past a zero just behind that.
    __device__ float3 entry() const {
        Array<f32, 3> place;
#pragma unroll
        for (u32 i = 0; i < 3; ++i) {
            const i32 ahead = cell[i] - anchor[i];
            place[i] = time_to(i, ahead) >= at ? 0 : array(from)[i] - ahead + array(step)[i] * at;
        }
        return xyz(place);
    }

    // Where an active voxel's value is. Coordinates count from this leaf's first voxel, up to 8.
    __device__ const f32* value_of(u32 x, u32 y, u32 z) const {
        const u32* around = &crossed[leaf_number].leaves[0];
        const Leaf& holder = leaves[__ldg(around + (x / 8 * 4 + y / 8 * 2 + z / 8))];
        const auto [first_index, prefixes] =
            __ldg(reinterpret_cast<const ulonglong2*>(&holder.first_index));
        // For plane 0 this shifts by 63, and seven counts of 9 bits leave that bit clear.
        const u32 before = u32(prefixes >> (x + 7) % 8 * PREFIX_BITS) & bits_below(PREFIX_BITS);
        const u64 plane = __ldg(&holder.mask.planes[0] + x % 8);
        return values + first_index + (before + __popcll(plane & bits_below(y % 8 * 8 + z % 8)));
    }

    // Within a leaf, the two corners of an edge along z have consecutive rows.
    __device__ Cell corners() const {
        const Coord here = voxel();
        const auto on_edge = [&](u32 i, u32 z) {
            return value_of((here[0] & 7) + ((i / 2 ^ flips[0]) & 1),
                            (here[1] & 7) + ((i ^ flips[1]) & 1), z);
        };
        const f32 *lows[4], *highs[4];
#pragma unroll
        for (u32 i = 0; i < 4; ++i) lows[i] = on_edge(i, here[2] & 7), highs[i] = lows[i] + 1;
        if ((here[2] & 7) == 7) {
#pragma unroll
            for (u32 i = 0; i < 4; ++i) highs[i] = on_edge(i, 8);
        }
        Cell found;
#pragma unroll
        for (u32 i = 0; i < 4; ++i) {
            const f32 low = __ldg(lows[i]), high = __ldg(highs[i]);
            found.corners[2 * i] = flips[2] ? high : low;
            found.corners[2 * i + 1] = flips[2] ? low : high;
        }
        return found;
    }

    // Stops in the first cell of this leg that has a zero, and gives `past_first_zero`. Else -1.
    __device__ f32 walk_leg() {
        f32 past = -1;
        for (u32 lanes = __activemask();;) {
            const bool goes_on = past < 0 && !has_left && at < LONGEST_LEG && stamina > 0;
            lanes = __ballot_sync(lanes, goes_on);
            if (!goes_on) return past;
            const bool are_enough = 6 * __popc(__ballot_sync(lanes, is_crossed)) >= __popc(lanes);
            if (is_crossed && !are_enough) continue;

            const Array<f32, 3> exits = this->exits();
            const f32 next = fmaxf(least(xyz(exits)), at);
            if (is_crossed) {
                past = past_first_zero(corners().along(entry(), step), fminf(next, end) - at, side);
            } else {
                side = 0;
            }
            if (isnan(first_side)) first_side = side;
            --stamina;
            if (past < 0) look_around(leave(exits, next));
        }
    }

    // The time of the zero that `walk_leg` has stopped for.
    __device__ f32 land(f32 past, float3& gradient) const {
        const Cell field = corners();
        const float3 place = entry();
        const f32 s = zero_before(field.along(place, step), past);
        const auto slope = [&](u32 axis) {
            const float3 way = {f32(axis == 0), f32(axis == 1), f32(axis == 2)};
            return field.along(place + step * s, way).y * (flips[axis] | 1);
        };
        gradient = {slope(0), slope(1), slope(2)};
        return at + s;
    }

    // As `Stepper::aim`, for the member's cells.
    __device__ bool aim(double3 origin, double3 way, Stretch& stretch) {
        IndexBox cells = tree.member->census.bounds;
#pragma unroll
        for (u32 i = 0; i < 3; ++i) {
            if (cells.min[i] >= cells.max[i]--) return false;
        }
        return Stepper::aim(origin, way, cells, stretch);
    }

    __device__ bool has_stopped_short() const { return stamina <= 0 && !has_left; }

    // How far along the ray the first zero in `stretch` is. Infinity if there is none, or if it
    // has stopped short: `stretch` is then what remains.
    __device__ f64 trace(Stretch& stretch, float3& gradient) {
        start(stretch);
        look_around(~0u);
        f32 past = -1;
        for (bool is_first = true; !has_left && stamina > 0; stretch.from += at, is_first = false) {
            start_leg(stretch, is_first);
            past = walk_leg();
            if (past >= 0) break;
        }
        return past < 0 ? unbounded() : stretch.from + land(past, gradient);
    }
};
