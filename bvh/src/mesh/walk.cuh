// Two walks through a member's parts. The searches of both `scan(first, count)` facets.

// From left to right, with no stack, into each part that `search.opens(part, bounds)`.
template <class Search>
struct Sweep {
    const DeviceMesh& mesh;
    Search& search;
    const u32 end;
    u32 after;

    __device__ u32 step(u32 part) {
        const Bounds bounds = load_constant(mesh.bounds + part);
        after = bounds.after == end ? DONE : bounds.after;
        if (!search.opens(part, bounds)) return after;
        return bounds.link & LEAF ? bounds.link : 2 * bounds.link;
    }

    __device__ u32 pop() const { return after; }
};

// Each lane on its own, from `part` on.
template <class Search>
__device__ void sweep_from(const DeviceMesh& mesh, u32 root, u32 part, Search& search) {
    Sweep<Search> walk = {mesh, search, root + 1};
    keep_in_step<2>(walk, part == root + 1 ? DONE : part, search);
}

// Lanes whose queries lie together visit much the same parts. So they walk as one, and sit out what
// they have not opened. They go on alone when their steps have averaged fewer than this many lanes
// in 32. The credit gives them a few steps' grace.
constexpr i32 LEAST_TOGETHER = 12, FIRST_CREDIT = 256;

template <class Search>
__device__ void sweep(const DeviceMesh& mesh, u32 root, Search& search) {
    const u32 lanes = __activemask(), end = root + 1;
    u32 own = root;
    i32 credit = __match_any_sync(lanes, root) == lanes ? FIRST_CREDIT : 0;
    for (u32 part = root; part != end && credit > 0;) {
        const Bounds bounds = load_constant(mesh.bounds + part);
        credit +=
            __popc(__ballot_sync(lanes, own == part)) - LEAST_TOGETHER * __popc(lanes) / i32(WARP);
        const bool opens = own == part && search.opens(part, bounds);
        const bool descends = opens && !(bounds.link & LEAF);
        if (opens && !descends)
            search.scan((bounds.link & ~LEAF) >> COUNT_BITS, bounds.link % (1 << COUNT_BITS));
        if (own == part) own = descends ? 2 * bounds.link : bounds.after;
        part = __any_sync(lanes, descends) ? 2 * bounds.link : bounds.after;
    }
    sweep_from(mesh, root, own, search);
}

constexpr u32 DESCENT_DEPTH = 40;

// Nearer parts first, while `search.least_in(part, bounds)` is at most `search.bound`.
template <class Search>
struct Descent {
    const DeviceMesh& mesh;
    Search& search;
    uint2* stack;
    u32 depth = 0;

    // The stack has one more place, where what does not fit lands.
    __device__ Descent(const DeviceMesh& mesh, Search& search, uint2* stack)
        : mesh(mesh), search(search), stack(stack) {
        stack[DESCENT_DEPTH].x = DONE;
    }

    __device__ bool has_overflowed() const { return stack[DESCENT_DEPTH].x != DONE; }

    __device__ u32 step(u32 node) {
        const Bounds a = load_constant(mesh.bounds + 2 * node),
                     b = load_constant(mesh.bounds + 2 * node + 1);
        const f32 to_a = search.least_in(2 * node, a), to_b = search.least_in(2 * node + 1, b);
        const f32 far = fmaxf(to_a, to_b);
        if (far <= search.bound) push(to_b < to_a ? a.link : b.link, far);
        if (fminf(to_a, to_b) <= search.bound) return to_b < to_a ? b.link : a.link;
        return pop();
    }

    __device__ void push(u32 link, f32 least) {
        stack[depth] = {link, __float_as_uint(least)};
        depth = min(depth + 1, DESCENT_DEPTH);
    }

    __device__ u32 pop() {
        while (depth > 0) {
            const uint2 entry = stack[--depth];
            if (__uint_as_float(entry.y) <= search.bound) return entry.x;
        }
        return DONE;
    }

    // These let a sweep find what did not fit the stack, in a very deep tree.
    __device__ bool opens(u32 part, const Bounds& bounds) const {
        return search.least_in(part, bounds) <= search.bound;
    }
    __device__ void scan(u32 first, u32 count) { search.scan(first, count); }
    __device__ void settle(u32) {}
};

// From a `part` of the member `root`. In a very deep tree, it may look at others too.
template <bool IN_STEP, class Search>
__device__ void descend(const DeviceMesh& mesh, u32 root, u32 part, Search& search,
                        const Hard& hard = {}) {
    uint2 stack[DESCENT_DEPTH + 1];
    Descent<Search> walk(mesh, search, stack);
    if (IN_STEP) {
        keep_in_step<2>(walk, mesh.bounds[part].link, search, hard);
    } else {
        go_alone(walk, mesh.bounds[part].link, search);
    }
    if (walk.has_overflowed()) sweep_from(mesh, root, root, walk);
}

template <bool IN_STEP, class Search>
__device__ void descend(const DeviceMesh& mesh, u32 root, Search& search) {
    descend<IN_STEP>(mesh, root, root, search);
}
