// Casting rays. A warp owns every so many batches of 32, and a lane one ray at a time.
//
// Rays that start and point alike take much the same steps, and a warp casts a batch of those at a
// time. Others end at very different times, which would leave four lanes in five idle. So there a
// lane takes the next ray as soon as some others have ended theirs too, and walks the wide nodes.

// The idle lanes that are worth stopping for.
constexpr u32 ENOUGH_IDLE = 8;
// The lanes go on to their leaves when only so many eighths of them have not reached one.
constexpr u32 STRAGGLERS = 3;
// Rays are alike within this share of the mesh's size, and of their directions' length.
constexpr f32 ALIKE = 0.25;

template <class Search>
struct WideDescent : Descent<Search> {
    using Descent<Search>::Descent;

    __device__ u32 step(u32 node) {
        const WideNode wide = load_constant(this->mesh.wide_nodes + node);
        const Search& ray = this->search;
        const Array<f32, 3> slope = array(xyz(wide.step) * ray.inverse),
                            shift = array((xyz(wide.origin) - ray.origin) * ray.inverse);
        u32 nearest = DONE;
        f32 least = unbounded();
#pragma unroll
        for (u32 part = 0; part < 4; ++part) {
            // As integers, as in `Ray::least_in`.
            i32 last_in = __float_as_int(ray.start), first_out = __float_as_int(ray.bound);
#pragma unroll
            for (u32 axis = 0; axis < DIMENSIONS; ++axis) {
                const auto time = [&](u32 bytes) {
                    const u32 side =
                        __byte_perm(bytes, __float_as_uint(WIDE_BIAS), 0x7404 | part << 4);
                    return __float_as_int(fmaf(__uint_as_float(side), slope[axis], shift[axis]));
                };
                const bool falls = array(ray.inverse)[axis] < 0;
                last_in = max(last_in, time(falls ? wide.high[axis] : wide.low[axis]));
                first_out = min(first_out, time(falls ? wide.low[axis] : wide.high[axis]));
            }
            const f32 near = __int_as_float(last_in) * (1 - SLACK);
            if (!(near <= __int_as_float(first_out))) continue;
            const bool is_nearer = near < least;
            if (nearest != DONE)
                this->push(is_nearer ? nearest : wide.links[part], fmaxf(near, least));
            if (is_nearer) nearest = wide.links[part], least = near;
        }
        return nearest != DONE ? nearest : this->pop();
    }
};

// The row of the warp's ray of this number. A batch has fewer than 2^30.
inline __device__ u32 row_of(u32 number) {
    return number / WARP * u32(thread_count()) + u32(thread_index() - lane_index()) + number % WARP;
}

// By the warp's first batch, which must be whole.
__device__ bool are_alike(const Probing& rays) {
    const Probe probe(rays);
    const auto is_near = [](float3 own, f32 reach) {
        const auto first = [](f32 part) { return __shfl_sync(ALL_LANES, part, 0); };
        return most(abs(own - float3{first(own.x), first(own.y), first(own.z)})) <= ALIKE * reach;
    };
    return __all_sync(ALL_LANES,
                      is_near(probe.point, most(xyz(rays.mesh.bounds[probe.root].half))) &
                          is_near(probe.direction, most(abs(probe.direction))));
}

// Calls `cast(probe)` for each of the lane's rays, if it can meet anything, and then `store(row,
// ray)`.
template <class Ray, class Cast, class Store>
__device__ void cast_in_batches(const Probing& rays, Array<f32, 2> range, Ray& ray, Cast cast,
                                Store store) {
    for (u32 row = thread_index(); row < rays.rows; row += thread_count()) {
        const Probe probe(rays, row);
        if (ray.aim(probe, range)) cast(probe);
        store(row, ray);
    }
}

template <class Ray, class Store>
__device__ void cast_as_lanes_end(const Probing& rays, Array<f32, 2> range, WideDescent<Ray>& walk,
                                  Store store) {
    Ray& ray = walk.search;
    for (u32 taken = 0, row = DONE, link = DONE;;) {
        u32 idle = __ballot_sync(ALL_LANES, link == DONE);
        const bool has_more = row_of(taken) < rays.rows;
        if (__popc(idle) >= (has_more ? ENOUGH_IDLE : WARP)) {
            if (link == DONE) {
                if (row < rays.rows) store(row, ray);
                row = row_of(taken + __popc(idle & ((1u << lane_index()) - 1)));
                if (row < rays.rows) {
                    const Probe probe(rays, row);
                    if (ray.aim(probe, range)) link = rays.mesh.bounds[probe.root].link;
                }
            }
            if (!has_more) return;
            taken += __popc(idle), idle = __ballot_sync(ALL_LANES, link == DONE);
        }
        while (__popc(__ballot_sync(ALL_LANES, !(link & LEAF))) > __popc(~idle) * STRAGGLERS / 8) {
            if (!(link & LEAF)) link = walk.step(link);
        }
        if (link & LEAF && link != DONE) {
            ray.scan((link & ~LEAF) >> COUNT_BITS, link % (1 << COUNT_BITS));
            link = walk.pop();
        }
    }
}

// Calls `store(row, ray)` for each of the warp's rays.
template <bool STOPS_AT_ANY, class Store>
__device__ void cast(const Probing& rays, Array<f32, 2> range, Store store) {
    const DeviceMesh& mesh = rays.mesh;
    Ray<STOPS_AT_ANY> ray = {{}, mesh};
    uint2 stack[DESCENT_DEPTH + 1];
    WideDescent<decltype(ray)> wide(mesh, ray, stack);
    Descent<decltype(ray)>& plain = wide;
    if (row_of(WARP - 1) >= rays.rows || are_alike(rays)) {
        cast_in_batches(
            rays, range, ray,
            [&](const Probe& probe) { go_alone(plain, mesh.bounds[probe.root].link, ray); }, store);
    } else {
        cast_as_lanes_end(rays, range, wide, store);
    }
    // In a very deep tree, a stack may have overflowed.
    __syncwarp();
    if (__any_sync(ALL_LANES, plain.has_overflowed()))
        cast_in_batches(
            rays, range, ray,
            [&](const Probe& probe) { sweep_from(mesh, probe.root, probe.root, plain); }, store);
}

// With more blocks, the call of `precise_time` would spill registers in the walk.
KERNEL __launch_bounds__(THREADS, BLOCKS)
    nearest_hits(__grid_constant__ const Probing rays, Array<f32, 2> range, f32* t, i64* faces,
                 f32* barycentric) {
    cast<false>(rays, range, [&](u32 row, const Ray<false>& ray) {
        t[row] = ray.face == NO_FACE ? unbounded() : ray.bound * ray.unit;
        faces[row] = i32(ray.face);
        store_row(barycentric, row, ray.weights);
    });
}

KERNEL __launch_bounds__(THREADS, BLOCKS)
    any_hits(__grid_constant__ const Probing rays, Array<f32, 2> range, u8* flags) {
    cast<true>(rays, range,
               [&](u32 row, const Ray<true>& ray) { flags[row] = ray.face != NO_FACE; });
}
