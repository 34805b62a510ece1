// The first zero of a trilinear field along each ray. A thread owns a ray.
//
// It steps from cell to cell, or over a whole node that is empty. Lanes keep to one of three kinds
// of work for as long as any has some: skipping, looking for a cell whose corners differ, and
// solving in that.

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

// The first zero from 0 to `length`, or -1. `side` is the field's sign at the end of the last cell,
// or 0.
__device__ f32 first_zero(float4 cubic, f32 length, f32& side) {
    const auto field = [&](f32 s) { return cubic.x + s * (cubic.y + s * (cubic.z + s * cubic.w)); };
    if (cubic.x == 0 || cubic.x * side < 0) return 0;
    side = copysignf(1, cubic.x);
    // Between its turns it only rises or falls. Where there are none, these are NaN and become 0.
    const f32 sum =
        -(cubic.z + copysignf(sqrtf(cubic.z * cubic.z - 3 * cubic.w * cubic.y), cubic.z));
    const auto within = [&](f32 s) { return fminf(fmaxf(s, 0), length); };
    const f32 a = within(__fdividef(sum, 3 * cubic.w)), b = within(__fdividef(cubic.y, sum));
    const auto is_past = [&](f32 s) { return field(s) * side <= 0; };
    f32 low = 0, high = is_past(fminf(a, b))   ? fminf(a, b)
                        : is_past(fmaxf(a, b)) ? fmaxf(a, b)
                                               : length;
    if (!is_past(high)) return -1;
#pragma unroll
    for (u32 i = 0; i < HALVINGS; ++i) {
        const f32 middle = (low + high) / 2;
        if (is_past(middle))
            high = middle;
        else
            low = middle;
    }
    return low + (high - low) * __saturatef(__fdividef(field(low), field(low) - field(high)));
}

// All in voxels.
struct Tracer {
    const Tree tree;
    const f32* values;
    // `at` and `end` count from `anchor + from`, along `step`.
    Coord cell, anchor;
    float3 from, step, inverse;
    f32 at, end, side = 0;
    bool has_left = false;
    // Of the cell.
    const LowerNode* lower;
    const Leaf* leaf;

    __device__ void locate() {
        lower = tree.find_lower(cell >> LOWER_SPAN);
        leaf = child_of(lower, cell >> LEAF_LOG2);
    }

    // Moves to the first cell past the node around this one, which spans the `low_bits` of a
    // coordinate.
    __device__ void leave(i32 low_bits) {
        const Array<f32, 3> steps = array(step), starts = array(from), inverses = array(inverse);
        const IndexBox& bounds = tree.member->census.bounds;
        Coord far;
        Array<f32, 3> exits;
#pragma unroll
        for (u32 i = 0; i < 3; ++i) {
            far[i] = steps[i] > 0 ? cell[i] | low_bits : cell[i] & ~low_bits;
            exits[i] = steps[i] == 0
                           ? unbounded()
                           : (far[i] - anchor[i] + (steps[i] > 0) - starts[i]) * inverses[i];
        }
        const u32 axis = exits[0] <= fminf(exits[1], exits[2]) ? 0 : exits[1] <= exits[2] ? 1 : 2;
        at = fmaxf(least(xyz(exits)), at);
        has_left = at >= end;
        u32 changed = 0;
#pragma unroll
        for (u32 i = 0; i < 3; ++i) {
            const i32 reached = anchor[i] + __float2int_rd(starts[i] + steps[i] * at);
            const i32 next = i == axis
                                 ? u32(far[i]) + (steps[i] > 0 ? 1 : -1)
                                 : min(max(reached, min(cell[i], far[i])), max(cell[i], far[i]));
            has_left |=
                i == axis && (steps[i] > 0 ? far[i] >= bounds.max[i] - 1 : far[i] <= bounds.min[i]);
            changed |= next ^ cell[i];
            cell[i] = next;
        }
        if (changed >> LOWER_SPAN) lower = tree.find_lower(cell >> LOWER_SPAN);
        if (changed >> LEAF_LOG2) leaf = child_of(lower, cell >> LEAF_LOG2);
    }

    // Whether the cell is whole, and may hold a zero.
    __device__ bool load(Cell& found) {
        f32 lowest = unbounded(), highest = -unbounded(), poison = 0;
#pragma unroll
        for (i32 i = 0; i < 8; ++i) {
            const Coord voxel = cell + Coord{i / 4, i / 2 % 2, i % 2};
            const u32 changed = (voxel[0] ^ cell[0]) | (voxel[1] ^ cell[1]) | (voxel[2] ^ cell[2]),
                      offset = slot_of(voxel, LEAF_LOG2);
            const Leaf* holder = leaf;
            if (changed >> LEAF_LOG2)
                holder =
                    child_of(changed >> LOWER_SPAN ? tree.find_lower(voxel >> LOWER_SPAN) : lower,
                             voxel >> LEAF_LOG2);
            const f32 value = holder && is_active(*holder, offset)
                                  ? values[holder->first_index + rank_in_leaf(*holder, offset)]
                                  : unbounded();
            found.corners[i] = value, lowest = fminf(lowest, value),
            highest = fmaxf(highest, value), poison += 0 * value;
        }
        if (poison == 0 && lowest <= 0 && highest >= 0) return true;
        side = 0;
        return false;
    }

    __device__ bool goes_on() const { return !has_left && at < LONGEST_LEG; }

    // Whether this leg finds a zero. `at` is then that, and `gradient` the field's.
    __device__ bool walk(float3& gradient) {
        while (goes_on()) {
            while (goes_on() && !(leaf && is_active(*leaf, slot_of(cell, LEAF_LOG2))))
                side = 0, leave(leaf ? 0 : (1 << gap_around(tree, lower, cell)) - 1);
            Cell corners;
            bool may_hit = false;
            while (goes_on() && leaf && !(may_hit = load(corners))) leave(0);
            if (!may_hit) continue;

            const f32 entered = at;
            const float3 entry = from -
                                 float3{f32(cell[0] - anchor[0]), f32(cell[1] - anchor[1]),
                                        f32(cell[2] - anchor[2])} +
                                 step * at;
            leave(0);
            const f32 s = first_zero(corners.along(entry, step), fminf(at, end) - entered, side);
            if (s < 0) continue;
            const auto slope = [&](float3 way) { return corners.along(entry + step * s, way).y; };
            at = entered + s, gradient = {slope({1, 0, 0}), slope({0, 1, 0}), slope({0, 0, 1})};
            return true;
        }
        return false;
    }

    // How far along `way`, which has the length 1, the first zero is. Infinity if there is none.
    __device__ f64 trace(double3 origin, double3 way, f64 travelled, f64 farthest,
                         float3& gradient) {
        const IndexBox& bounds = tree.member->census.bounds;
        const Array<f64, 3> starts = {origin.x, origin.y, origin.z}, ways = {way.x, way.y, way.z};
#pragma unroll
        for (u32 i = 0; i < 3; ++i) {
            const f64 low = bounds.min[i] - starts[i], high = bounds.max[i] - starts[i],
                      rate = 1 / ways[i];
            if (bounds.min[i] >= bounds.max[i] || (ways[i] == 0 && (low > 0 || high < 0)))
                return unbounded();
            if (ways[i] != 0)
                travelled = fmax(travelled, fmin(low * rate, high * rate)),
                farthest = fmin(farthest, fmax(low * rate, high * rate));
        }
        if (!(travelled <= farthest)) return unbounded();
#pragma unroll
        for (u32 i = 0; i < 3; ++i)
            cell[i] = min(max(__double2int_rd(starts[i] + ways[i] * travelled), bounds.min[i]),
                          bounds.max[i] - 1);
        // A part too small to invert moves a ray by less than 1e-20 voxel.
        const auto part = [](f64 given) { return fabs(given) < 1e-30 ? 0 : f32(given); };
        step = {part(way.x), part(way.y), part(way.z)},
        inverse = {1 / step.x, 1 / step.y, 1 / step.z};
        locate();
        for (; !has_left; travelled += at) {
            anchor = cell, from = narrowed(origin + way * travelled - xyz(cell));
            at = 0, end = farthest - travelled;
            if (walk(gradient)) return travelled + at;
        }
        return unbounded();
    }
};

KERNEL __launch_bounds__(THREADS)
    first_zeros(DeviceField field, Casting rays, f32* t, Array<f32, 3>* normals, u32* alarm) {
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
    // NanoVDB's indices count from 1.
    Tracer tracer = {tree, field.values + tree.member->before.voxels - 1};
    float3 gradient = {};
    const bool moves = dot(origin, double3{}) == 0 && speed > 0 && isfinite(speed);
    t[row] = moves ? tracer.trace(origin, step * (1 / speed), rays.range[0] * speed,
                                  rays.range[1] * speed, gradient) /
                         speed
                   : unbounded();
    const double3 rise = combined(placement.inverse, widened(gradient));
    normals[row] = array(narrowed(rise * (dot(rise, rise) > 0 ? rsqrt(dot(rise, rise)) : 0)));
}
