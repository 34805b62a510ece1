// What all sampling kernels share. A distance is always squared, and negative once its point is an
// anchor. As i32, the bits of such distances compare as the distances do.

constexpr f32 PICKED = -1;

inline __device__ i32 bits_of(f32 distance) { return __float_as_int(distance); }
inline __device__ u32 first_lane(u32 lanes) { return __ffs(lanes) - 1; }

// The next anchor is the point with the highest rank.
inline __device__ i64 rank_of(f32 distance, u32 index) {
    return i64(u64(u32(bits_of(distance))) << 32 | ~index);
}

inline __device__ float3 point_in(const DeviceJob& job, u32 member, u32 index) {
    return point_at(job.points, first_row(job.points.members, member) + index);
}

struct Box {
    float3 low, high;

    static __device__ Box empty() {
        return {{infinity(), infinity(), infinity()}, {-infinity(), -infinity(), -infinity()}};
    }

    __device__ Box joined(const Box& other) const {
        return {{fminf(low.x, other.low.x), fminf(low.y, other.low.y), fminf(low.z, other.low.z)},
                {fmaxf(high.x, other.high.x), fmaxf(high.y, other.high.y),
                 fmaxf(high.z, other.high.z)}};
    }

    __device__ Box joined_across_warp() const {
        return {{warp_min(low.x), warp_min(low.y), warp_min(low.z)},
                {warp_max(high.x), warp_max(high.y), warp_max(high.z)}};
    }

    __device__ float3 centre() const {
        const auto middle = [](f32 a, f32 b) { return __fmul_rn(a, 0.5f) + __fmul_rn(b, 0.5f); };
        return {middle(low.x, high.x), middle(low.y, high.y), middle(low.z, high.z)};
    }

    __device__ bool is_too_small() const {
        const f32 side = fmaxf(fmaxf(high.x - low.x, high.y - low.y), high.z - low.z);
        return side > 0 && side < LEAST_SIDE;
    }

    // Rounding keeps order, so no point in the box is nearer than this.
    __device__ f32 distance_to(float3 at) const {
        const auto clamp = [](f32 at, f32 low, f32 high) { return fminf(fmaxf(at, low), high); };
        return squared_distance(at, {clamp(at.x, low.x, high.x), clamp(at.y, low.y, high.y),
                                     clamp(at.z, low.z, high.z)});
    }
};

// Empty for a member of one leaf, whose results come from elsewhere.
inline __device__ Box box_of(const DeviceTree& tree, u32 member) {
    const u32 root = tree.roots[member].link;
    if (root & LEAF) return Box::empty();
    const auto of_child = [](const Child& child) {
        return Box{vector(child.min), vector(child.max)};
    };
    return of_child(tree.nodes[root][0]).joined(of_child(tree.nodes[root][1]));
}

inline __device__ u32 morton_code(float3 point, const Box& box, u32 dimensions) {
    const u32 bits = MORTON_BITS / dimensions;
    const auto cell = [&](f64 at, f64 low, f64 high) -> u32 {
        return fmin(fmax((at - low) / (high - low) * (1 << bits), 0.0), f64((1 << bits) - 1));
    };
    const u32 x = cell(point.x, box.low.x, box.high.x), y = cell(point.y, box.low.y, box.high.y),
              z = cell(point.z, box.low.z, box.high.z);
    u32 code = 0;
    for (u32 bit = bits; bit-- > 0;) {
        code = code << 2 | (x >> bit & 1) << 1 | (y >> bit & 1);
        if (dimensions == 3) code = code << 1 | (z >> bit & 1);
    }
    return code;
}

inline __device__ void describe_anchor(const DeviceJob& job, const DeviceFields& fields, u32 member,
                                       u32 anchor, u32 index) {
    store_point(fields.points, anchor, job.points.dimensions, point_in(job, member, index));
    fields.anchor_radius[anchor] = 0;
    fields.anchor_counts[anchor] = 0;
}

// Adds `count` points to the anchor's, and returns where the bits of its radius are.
inline __device__ i32* assign_point(const DeviceFields& fields, u32 row, u32 first_anchor,
                                    u32 number, f32 distance, u32 count) {
    fields.nearest_anchor[row] = number;
    fields.distances[row] = distance;
    if (count > 0) atomicAdd(fields.anchor_counts + first_anchor + number, count);
    return reinterpret_cast<i32*>(fields.anchor_radius + first_anchor + number);
}

inline __device__ u32 given_start(const DeviceJob& job, u32 member) {
    return job.starts ? job.starts[member] : job.start;
}

inline __device__ u32 start_of(const DeviceJob& job, const u64* starts, u32 member) {
    return job.start == NO_INDEX ? ~u32(starts[member]) : given_start(job, member);
}
