// The first zero of a trilinear field along each ray. A thread owns a ray.
//
// It steps over the widest cube around it that holds no crossed cell. A lane that has come to one
// waits until a sixth of its warp has, and they then read their corners together.

// A ray steps in f32, from a start that it finds anew in f64 after so many voxels.
constexpr f32 LONGEST_LEG = 1024;

// The values at a cell's corners, by 4 x + 2 y + z.
struct Cell {
    f32 corners[8];

    // The field at `from + s * step`, as the coefficients of 1, s, s^2 and s^3.
    __device__ float4 along(float3 from, float3 step) const {
        const auto blend = [](float4 a, float4 b, f32 at, f32 rate) {
            const float4 rise = {b.x - a.x, b.y - a.y, b.z - a.z};
            return float4{a.x + rise.x * at, a.y + rise.y * at + rise.x * rate,
                          a.z + rise.z * at + rise.y * rate, rise.z * rate};
        };
        const auto line = [&](u32 i) {
            const f32 rise = corners[2 * i + 1] - corners[2 * i];
            return float4{corners[2 * i] + rise * from.z, rise * step.z};
        };
        return blend(blend(line(0), line(1), from.y, step.y),
                     blend(line(2), line(3), from.y, step.y), from.x, step.x);
    }
};

inline __device__ f32 value_at(float4 cubic, f32 s) {
    return cubic.x + s * (cubic.y + s * (cubic.z + s * cubic.w));
}

// The end of a stretch from 0 to at most `length` that holds the first zero and no other, or -1.
// `side` is the field's sign at the end of the last cell, or 0.
__device__ f32 past_first_zero(float4 cubic, f32 length, f32& side) {
    if (cubic.x == 0 || cubic.x * side < 0) return 0;
    side = copysignf(1, cubic.x);
    // Between its turns it only rises or falls. Where there are none, these are NaN and become 0.
    const f32 sum =
        -(cubic.z + copysignf(sqrtf(cubic.z * cubic.z - 3 * cubic.w * cubic.y), cubic.z));
    const auto within = [&](f32 s) { return fminf(fmaxf(s, 0), length); };
    const f32 a = within(__fdividef(sum, 3 * cubic.w)), b = within(__fdividef(cubic.y, sum));
    const auto is_past = [&](f32 s) { return value_at(cubic, s) * side <= 0; };
    return is_past(fminf(a, b))   ? fminf(a, b)
           : is_past(fmaxf(a, b)) ? fmaxf(a, b)
           : is_past(length)      ? length
                                  : -1;
}

__device__ f32 zero_before(float4 cubic, f32 high) {
    f32 low = 0;
#pragma unroll
    for (u32 i = 0; i < HALVINGS; ++i) {
        const f32 middle = (low + high) / 2;
        if (value_at(cubic, middle) * copysignf(1, cubic.x) <= 0)
            high = middle;
        else
            low = middle;
    }
    const f32 before = value_at(cubic, low);
    return low + (high - low) * __saturatef(__fdividef(before, before - value_at(cubic, high)));
}

// All in voxels, and mirrored so that the ray falls along no axis.
struct Tracer {
    const Tree tree;
    // The member's own.
    const Leaf* leaves;
    const f32* values;
    const Crossed* crossed;
    const Blocks* blocks;
    // Each has all bits set along a mirrored axis.
    Coord flips;
    // `at` and `end` count from `anchor + from`, along `step`.
    Coord cell, anchor, last;
    float3 from, step, inverse;
    f32 at, end, side = 0;
    bool has_left = false, is_crossed;

    // Around the cell. A span is the power of two by which to step on: from here, from anywhere in
    // this leaf, and from anywhere in this lower node if there is none.
    const LowerNode* lower;
    u32 lower_number, leaf_number;
    u64 block;
    u32 span, leaf_span, gap_span;

    __device__ Coord voxel() const {
        return {cell[0] ^ flips[0], cell[1] ^ flips[1], cell[2] ^ flips[2]};
    }

    // After the `changed` bits of the cell's coordinates have.
    __device__ void look_around(u32 changed) {
        const Coord here = voxel();
        if (changed >> LOWER_SPAN) {
            const UpperNode* upper = tree.find_upper(here >> UPPER_SPAN);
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

    // When the ray passes the near face of the cells `ahead` of the anchor. Along an axis on which
    // it stands still, that is infinite or a NaN.
    __device__ f32 time_to(u32 axis, i32 ahead) const {
        return (ahead - array(from)[axis]) * array(inverse)[axis];
    }

    // The last cell of the span.
    __device__ i32 far(u32 axis) const { return cell[axis] | ((1 << span) - 1); }

    __device__ Array<f32, 3> exits() const {
        const auto exit = [&](u32 axis) { return time_to(axis, far(axis) - anchor[axis] + 1); };
        return {exit(0), exit(1), exit(2)};
    }

    // Moves to the first cell past the span, which it reaches at the time `next`.
    __device__ void leave(const Array<f32, 3>& exits, f32 next) {
        at = next;
        has_left = at >= end;
        const Array<f32, 3> place = array(from + step * at);
        u32 changed = 0;
#pragma unroll
        for (u32 i = 0; i < 3; ++i) {
            const i32 reached = u32(anchor[i]) + __float2int_rd(place[i]);
            const i32 moved = exits[i] <= at ? u32(far(i)) + 1 : min(max(reached, cell[i]), far(i));
            has_left |= exits[i] <= at && far(i) >= last[i];
            changed |= moved ^ cell[i];
            cell[i] = moved;
        }
        look_around(changed);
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

    __device__ Cell corners() const {
        const Coord first = voxel();
        Cell found;
#pragma unroll
        for (u32 i = 0; i < 8; ++i) {
            Coord corner;
#pragma unroll
            for (u32 axis = 0; axis < 3; ++axis)
                corner[axis] = (first[axis] & 7) + ((i >> (2 - axis) ^ flips[axis]) & 1);
            const Leaf& holder =
                leaves[__ldg(&crossed[leaf_number].leaves[slot_of(corner >> LEAF_LOG2, 1)])];
            found.corners[i] =
                values[holder.first_index + rank_in_leaf(holder, slot_of(corner, LEAF_LOG2))];
        }
        return found;
    }

    // Stops in the first cell of this leg that has a zero, and gives `past_first_zero`. Else -1.
    __device__ f32 walk() {
        f32 past = -1;
        for (u32 lanes = __activemask();;) {
            const bool goes_on = past < 0 && !has_left && at < LONGEST_LEG;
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
            if (past < 0) leave(exits, next);
        }
    }

    // The time of the zero that `walk` has stopped for.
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

    // How far along `way`, which has the length 1, the first zero is. Infinity if there is none.
    __device__ f64 trace(double3 origin, double3 way, f64 travelled, f64 farthest,
                         float3& gradient) {
        const IndexBox& bounds = tree.member->census.bounds;
        Array<f64, 3> starts = {origin.x, origin.y, origin.z}, ways = {way.x, way.y, way.z};
        Coord first;
#pragma unroll
        for (u32 i = 0; i < 3; ++i) {
            if (bounds.min[i] >= bounds.max[i]) return unbounded();
            flips[i] = -(ways[i] < 0), first[i] = bounds.min[i], last[i] = bounds.max[i] - 1;
            if (flips[i])
                starts[i] = -starts[i], ways[i] = -ways[i], first[i] = ~last[i],
                last[i] = ~bounds.min[i];
            const f64 low = first[i] - starts[i], high = last[i] + 1.0 - starts[i],
                      rate = 1 / ways[i];
            if (ways[i] == 0 && (low > 0 || high < 0)) return unbounded();
            if (ways[i] != 0)
                travelled = fmax(travelled, low * rate), farthest = fmin(farthest, high * rate);
        }
        if (!(travelled <= farthest)) return unbounded();
#pragma unroll
        for (u32 i = 0; i < 3; ++i)
            cell[i] = min(max(__double2int_rd(starts[i] + ways[i] * travelled), first[i]), last[i]);
        // A part too small to invert moves a ray by less than 1e-20 voxel.
        const auto part = [&](u32 i) { return ways[i] < 1e-30 ? 0 : f32(ways[i]); };
        step = {part(0), part(1), part(2)}, inverse = {1 / step.x, 1 / step.y, 1 / step.z};
        look_around(~0u);
        f32 past = -1;
        // A later leg starts where the ray comes into its cell.
        for (f32 earliest = 0; !has_left; travelled += at, earliest = -1) {
            anchor = cell, from = narrowed(xyz(starts) + xyz(ways) * travelled - xyz(cell));
            at = fmaxf(fminf(most(float3{time_to(0, 0), time_to(1, 0), time_to(2, 0)}), 0),
                       earliest);
            end = farthest - travelled;
            past = walk();
            if (past >= 0) break;
        }
        return past < 0 ? unbounded() : travelled + land(past, gradient);
    }
};

KERNEL __launch_bounds__(THREADS, 12)
    first_zeros(DeviceField field, const Crossed* crossed, const Blocks* blocks, Casting rays,
                f32* t, Array<f32, 3>* normals, u32* alarm) {
    const u64 row = thread_index();
    if (row >= first_row<u64>(rays.members, rays.members.len)) return;
    const u32 member = member_holding(rays.members, row);
    const Placement& placement = rays.placements[member];
    const double3 given = load_position(rays.origins, rays.is_double, row),
                  direction = load_position(rays.directions, rays.is_double, row);
    if (dot(given, double3{}) + dot(direction, double3{}) != 0) raise(alarm);
    const double3 origin = to_voxels(placement, given - xyz(placement.origin)),
                  step = to_voxels(placement, direction);
    const f64 speed = length(step);

    const Tree tree(field.batch, member);
    const Counts& before = tree.member->before;
    // NanoVDB's indices count from 1.
    Tracer tracer = {tree, tree.leaves(), field.values + before.voxels - 1, crossed + before.leaves,
                     blocks + before.lowers};
    float3 gradient = {};
    const bool moves = dot(origin, double3{}) == 0 && speed > 0 && isfinite(speed);
    t[row] = moves ? tracer.trace(origin, step * (1 / speed), rays.range[0] * speed,
                                  rays.range[1] * speed, gradient) /
                         speed
                   : unbounded();
    const double3 rise = combined(placement.inverse, widened(gradient));
    normals[row] = array(narrowed(rise * (dot(rise, rise) > 0 ? rsqrt(dot(rise, rise)) : 0)));
}
