// A ray's way through cells, over a cube of a power of two at a time. The twin of stepper.rs, to
// the bit.

// Of a ray, in voxels from its origin.
struct Stretch {
    f64 from, to;
};

// All in voxels, and mirrored so that the ray falls along no axis.
struct Stepper {
    // Each has all bits set along a mirrored axis.
    Coord flips;
    Array<f64, 3> starts, ways;
    // The box of the cells.
    Coord first, last;
    // `at` and `end` count from `anchor + from`, along `step`.
    Coord cell, anchor;
    float3 from, step, inverse;
    f32 at, end;
    // The power of two by which to step on from here.
    u32 span;
    bool has_left;

    __device__ Coord voxel() const {
        return {cell[0] ^ flips[0], cell[1] ^ flips[1], cell[2] ^ flips[2]};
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

    // Moves to the first cell past the span, which it reaches at the time `next`. Returns the
    // bits of its coordinates that have changed.
    __device__ u32 leave(const Array<f32, 3>& exits, f32 next) {
        at = next;
        has_left = at >= end;
        u32 changed = 0;
#pragma unroll
        for (u32 i = 0; i < 3; ++i) {
            const i32 reached =
                u32(anchor[i]) + __float2int_rd(fmaf(array(step)[i], at, array(from)[i]));
            const i32 moved = exits[i] <= at ? u32(far(i)) + 1 : min(max(reached, cell[i]), far(i));
            has_left |= exits[i] <= at && far(i) >= last[i];
            changed |= moved ^ cell[i];
            cell[i] = moved;
        }
        return changed;
    }

    // Takes up a ray whose `way` has the length 1, and cuts `stretch` down to a box of cells. False
    // if nothing is left of it.
    __device__ bool aim(double3 origin, double3 way, const IndexBox& cells, Stretch& stretch) {
        starts = {origin.x, origin.y, origin.z}, ways = {way.x, way.y, way.z};
#pragma unroll
        for (u32 i = 0; i < 3; ++i) {
            if (cells.min[i] > cells.max[i]) return false;
            flips[i] = -(ways[i] < 0), first[i] = cells.min[i], last[i] = cells.max[i];
            if (flips[i])
                starts[i] = -starts[i], ways[i] = -ways[i], first[i] = ~cells.max[i],
                last[i] = ~cells.min[i];
            const f64 low = first[i] - starts[i], high = last[i] + 1.0 - starts[i],
                      rate = 1 / ways[i];
            if (ways[i] == 0 && (low > 0 || high < 0)) return false;
            if (ways[i] != 0)
                stretch = {fmax(stretch.from, low * rate), fmin(stretch.to, high * rate)};
        }
        return stretch.from <= stretch.to;
    }

    // The same, where each cell is a voxel, and lacks its higher faces.
    __device__ bool aim_at_voxels(double3 origin, double3 way, const IndexBox& voxels,
                                  Stretch& stretch) {
        const auto is_past = [&](u32 i) { return ways[i] == 0 && starts[i] == last[i] + 1.0; };
        return aim(origin, way, voxels, stretch) && !is_past(0) && !is_past(1) && !is_past(2);
    }

    __device__ void start(const Stretch& stretch) {
#pragma unroll
        for (u32 i = 0; i < 3; ++i)
            cell[i] =
                min(max(__double2int_rd(fma(ways[i], stretch.from, starts[i])), first[i]), last[i]);
        // A part too small to invert moves a ray by less than 1e-20 voxel.
        const auto part = [&](u32 i) { return ways[i] < 1e-30 ? 0 : f32(ways[i]); };
        step = {part(0), part(1), part(2)}, inverse = {1 / step.x, 1 / step.y, 1 / step.z};
    }

    // A later leg starts where the ray comes into its cell.
    __device__ void start_leg(const Stretch& stretch, bool is_first) {
        const auto part = [&](u32 i) {
            return f32(fma(ways[i], stretch.from, starts[i]) - cell[i]);
        };
        anchor = cell, from = {part(0), part(1), part(2)};
        at = fmaxf(fminf(most(float3{time_to(0, 0), time_to(1, 0), time_to(2, 0)}), 0),
                   is_first ? 0 : -1);
        end = stretch.to - stretch.from;
    }

    // From the cell to the next, which is all that `leave` comes to with a span of 0.
    __device__ u32 leave_cell(const Array<f32, 3>& exits, f32 next) {
        at = next;
        has_left = at >= end;
        u32 changed = 0;
#pragma unroll
        for (u32 i = 0; i < 3; ++i) {
            if (!(exits[i] <= at)) continue;
            has_left |= cell[i] >= last[i];
            changed |= cell[i] ^ (u32(cell[i]) + 1);
            cell[i] = u32(cell[i]) + 1;
        }
        return changed;
    }

    // `look(changed bits)` sets the span in each new leaf. `on_leg(start)` is told where later
    // times count from, and `visit(from, to)` is called for each cell with a span of 0 until it is
    // false.
    //
    // A leaf's cells have a loop of their own, which is far shorter than a skip and a look.
    template <class Look, class OnLeg, class Visit>
    __device__ void walk(Stretch stretch, Look look, OnLeg on_leg, Visit visit) {
        start(stretch);
        look(~0u);
        const auto goes_on = [&] { return !has_left && at < LONGEST_LEG; };
        for (bool is_first = true; !has_left; stretch.from += at, is_first = false) {
            start_leg(stretch, is_first);
            on_leg(stretch.from);
            while (goes_on()) {
                u32 changed = 0;
                if (span > 0) {
                    const Array<f32, 3> exits = this->exits();
                    changed = leave(exits, fmaxf(least(xyz(exits)), at));
                }
                while (span == 0 && changed >> LEAF_LOG2 == 0 && goes_on()) {
                    const Array<f32, 3> exits = this->exits();
                    const f32 next = fmaxf(least(xyz(exits)), at);
                    if (!visit(at, fminf(next, end))) end = at;
                    changed = leave_cell(exits, next);
                }
                look(changed);
            }
        }
    }
};
