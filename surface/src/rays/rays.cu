// The first zero of a trilinear field along each ray: a thread to a ray, and then several threads
// to each ray that was left.
//
// The few rays that graze a surface take tens of times the steps of the others. One thread each
// would keep the whole GPU waiting for them.

// A ray is left once it has stepped or waited this many times.
constexpr i32 FIRST_STAMINA = 64, TIRELESS = 0x7fffffff;
// The rays that were left are shared out until there are about this many threads.
constexpr u32 ENOUGH_THREADS = 1 << 18;
// A stretch starts so many voxels early, so that no zero falls between two.
constexpr f64 OVERLAP = 0.25;

struct Ray {
    const Casting& rays;
    const u64 row;
    const u32 member = member_holding(rays.members, row);
    const Placement& placement = rays.placements[member];
    const double3 origin = load_position(rays.origins, rays.is_double, row),
                  direction = load_position(rays.directions, rays.is_double, row);
    // Voxels for each unit of t.
    f64 speed = 1;

    __device__ bool is_finite() const {
        return dot(origin, double3{}) + dot(direction, double3{}) == 0;
    }

    __device__ Tracer tracer(const Marked& marked, i32 stamina) const {
        const Tree tree(marked.field.batch, member);
        const Counts& before = tree.member->before;
        // NanoVDB's indices count from 1.
        return {tree,
                tree.leaves(),
                marked.field.values + before.voxels - 1,
                marked.crossed + before.leaves,
                marked.blocks + before.lowers,
                stamina};
    }

    // As `Tracer::aim`.
    __device__ bool aim(Tracer& tracer, Stretch& stretch) {
        const double3 start = to_voxels(placement, origin - xyz(placement.origin)),
                      step = to_voxels(placement, direction);
        if (dot(start, double3{}) != 0 || !(length(step) > 0 && isfinite(length(step))))
            return false;
        speed = length(step), stretch = {rays.range[0] * speed, rays.range[1] * speed};
        return tracer.aim(start, step * (1 / speed), stretch);
    }

    __device__ void store(f64 distance, float3 gradient) const {
        const double3 rise = combined(placement.inverse, widened(gradient));
        rays.t[row] = distance / speed;
        rays.normals[row] =
            array(narrowed(rise * (dot(rise, rise) > 0 ? rsqrt(dot(rise, rise)) : 0)));
    }
};

// For a ray that it leaves, `t` holds how many voxels of its stretch are done.
KERNEL __launch_bounds__(THREADS, 10)
    start_rays(__grid_constant__ const Marked marked, __grid_constant__ const Casting rays,
               u32* left, u32* left_len, u32* alarm) {
    if (thread_index() >= first_row<u64>(rays.members, rays.members.len)) return;
    Ray ray = {rays, thread_index()};
    if (!ray.is_finite()) raise(alarm);
    // Rows past the range of `left` are traced to their end here.
    Tracer tracer = ray.tracer(marked, ray.row < 0xffffffff ? FIRST_STAMINA : TIRELESS);
    Stretch stretch = {};
    float3 gradient = {};
    const bool meets_box = ray.aim(tracer, stretch);
    const f64 start = stretch.from;
    const f64 distance = meets_box ? tracer.trace(stretch, gradient) : unbounded();
    if (isfinite(distance) || !tracer.has_stopped_short()) return ray.store(distance, gradient);
    rays.t[ray.row] = __double2float_rd(stretch.from - start);
    left[atomicAdd(left_len, 1)] = ray.row;
}

// Neighbouring lanes trace equal parts of what remains of a ray.
KERNEL __launch_bounds__(THREADS, 8)
    finish_rays(__grid_constant__ const Marked marked, __grid_constant__ const Casting rays,
                const u32* left, const u32* left_len) {
    const u32 log2 = 31 - __clz(min(max(ENOUGH_THREADS / max(*left_len, 1), 1), WARP));
    const u32 parts = 1 << log2, part = lane_index() % parts;
    const u32 lanes = ALL_LANES >> (WARP - parts) << (lane_index() - part);
    for (u64 item = thread_index(); item >> log2 < *left_len; item += thread_count()) {
        Ray ray = {rays, left[item >> log2]};
        Tracer tracer = ray.tracer(marked, TIRELESS);
        Stretch whole = {};
        ray.aim(tracer, whole);
        const f64 from = whole.from + rays.t[ray.row], share = (whole.to - from) / parts;
        Stretch own = {fmax(from + part * share - OVERLAP, whole.from),
                       whole.to - (parts - 1 - part) * share};
        float3 gradient = {};
        const f64 distance = tracer.trace(own, gradient);
        const u32 hits = __ballot_sync(lanes, isfinite(distance));
        if (lane_index() == __ffs(hits ? hits : lanes) - 1) ray.store(distance, gradient);
    }
}
