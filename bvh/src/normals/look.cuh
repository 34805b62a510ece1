// A line of sight from a point, as look.rs says.

inline __device__ float3 way_to(const Scanner& to, Vector3 from) {
    return narrowed({to.place[0] - from.x, to.place[1] - from.y, to.place[2] - from.z});
}

// A search of the tree. Lengths count in its point's spans.
struct Look : Solitary {
    const Packed* packed;
    // From the member's first row on.
    const f32* spans;
    Vector3 origin;
    f32 scale;
    // The normal is on the line's side.
    float3 direction, normal;
    f32 start, end;
    bool is_stopped;

    __device__ float3 way_to(const Array<Real, 3>& to) const {
        return float3{f32(to[0] - origin.x), f32(to[1] - origin.y), f32(to[2] - origin.z)} * scale;
    }

    __device__ f32 square_to(float3 way) const {
        const float3 aside = way - direction * fminf(fmaxf(dot(way, direction), start), end);
        return dot(aside, aside);
    }

    __device__ Candidate bound() const { return candidate(Real(is_stopped ? 0 : infinity()), 0); }

    __device__ Candidate least_in(const Child& child) const {
        const float3 least = way_to(child.min), most = way_to(child.max);
        const f32 radius = length(most - least) / 2, reach = radius + fminf(radius, 1);
        const bool is_met = square_to((least + most) * 0.5f) <= reach * reach;
        return is_met ? least_in_box(child, origin) : candidate(Real(infinity()), 0);
    }

    __device__ void scan(u32 first, u32 count) {
        for (u32 i = 0; i < count; ++i) {
            const Packed point = load_constant(packed + first + i);
            const float3 way = way_to(point.position);
            const f32 square = square_to(way);
            if (is_stopped || !(dot(way, normal) > LEAST_HEIGHT && square <= 1)) continue;
            const f32 span = spans[point.index] * scale;
            is_stopped = square <= span * span;
        }
    }
};

// Whether a point sees along a way, from so many spans out up to a share of it.
inline __device__ bool sees(const Asking& asking, const f32* spans, const Query& query,
                            float3 normal, float3 way, f32 start, f32 share) {
    const f32 scale = 1 / spans[query.row];
    Look look = {{},
                 asking.tree.packed,
                 spans + first_row(asking.members, query.member),
                 query.position,
                 scale,
                 direction_of(way),
                 normal * copysignf(1, dot(normal, way)),
                 start,
                 share * length_of(way) * scale};
    walk_by_lane<true>(asking.tree, query.member, look);
    return !look.is_stopped;
}

inline __device__ float3 lots_from(u64 key) {
    const u64 bits = scrambled(key);
    return float3{f32(u32(bits >> 32)), f32(u32(bits)), f32(u32(bits << 16))} * 0x1p-32f;
}

inline __device__ float3 lots_of(Vector3 place) {
    const auto bits_of = [](f64 c) { return u64(__double_as_longlong(c)); };
    return lots_from(scrambled(scrambled(1 ^ bits_of(place.x)) ^ bits_of(place.y)) ^
                     bits_of(place.z));
}
