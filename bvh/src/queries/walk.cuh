// The walk down a tree, nearer children first. A search says what it looks for:
//
//     Candidate bound()                  only candidates below this count
//     Candidate least_in(const Child&)   no point of the child is a better one
//     void scan(u32 first, u32 count)    looks at some of the tree's points

// Deeper trees are rare, and cost only a little time: see `climb`.
constexpr u32 STACK_DEPTH = 48;

template <class T>
__device__ T most_or_zero(T a, T b) {
    return fmax(fmax(a, b), T(0));
}

// As integers, positive floats keep their order and negative ones stay negative.
#if __CUDA_ARCH__ >= 900
inline __device__ f32 most_or_zero(f32 a, f32 b) {
    i32 bits;
    asm("max.s32.relu %0, %1, %2;" : "=r"(bits) : "r"(word_of(a)), "r"(word_of(b)));
    return __int_as_float(bits);
}
#endif

// Rounding keeps order, so no point in the box is nearer along the axis.
inline __device__ Real gap_to(const Child& child, u32 axis, Real at) {
    return most_or_zero(child.min[axis] - at, at - child.max[axis]);
}

inline __device__ Candidate least_in_box(const Child& child, Vector3 at) {
    return candidate(
        squared_length(gap_to(child, 0, at.x), gap_to(child, 1, at.y), gap_to(child, 2, at.z)),
        child.least_index);
}

// Links put off for later. With each go its rough distance and the least among those below it, so
// that a walk ends without emptying the stack.
using Stack = uint2[STACK_DEPTH];

template <class Search>
struct Walk {
    const DeviceTree& tree;
    const Search& search;
    Stack& stack;
    const u32 root;
    // What was put off above this node has been dropped from the stack.
    u32 forgotten = root;
    u32 depth = 0, least = 0xffff;

    struct Fork {
        Candidate near, far;
        u32 near_link, far_link;
    };

    __device__ Fork fork_at(u32 node) const {
        const Node children = load_constant(tree.nodes + node);
        const Candidate a = search.least_in(children[0]), b = search.least_in(children[1]);
        const u32 link_a = children[0].link, link_b = children[1].link;
        return is_less(a, b) ? Fork{a, b, link_a, link_b} : Fork{b, a, link_b, link_a};
    }

    // The link to visit after a node.
    __device__ u32 step(u32 node) {
        const Fork fork = fork_at(node);
        if (is_less(fork.far, search.bound())) {
            if (depth == STACK_DEPTH) depth = 0, forgotten = node;
            stack[depth++] = {fork.far_link, rough_distance(fork.far) << 16 | least};
            least = min(least, rough_distance(fork.far));
        }
        return is_less(fork.near, search.bound()) ? fork.near_link : pop();
    }

    // The link to visit after a leaf.
    __device__ u32 pop() {
        const u32 bound = rough_distance(search.bound());
        while (least <= bound) {
            if (depth == 0) return climb();
            const uint2 entry = stack[--depth];
            least = entry.y & 0xffff;
            if (entry.y >> 16 <= bound) return entry.x;
        }
        return DONE;
    }

    // What a stack would hold is the farther child wherever the path from the root took the nearer.
    __device__ u32 climb() {
        while (forgotten != root) {
            const u32 child = forgotten;
            forgotten = tree.ties[child].parent;
            const Fork fork = fork_at(forgotten);
            if (fork.near_link == child && fork.far < search.bound()) return fork.far_link;
        }
        return DONE;
    }
};

template <bool IS_SMALL = false, class Search>
__device__ void walk_by_lane(const DeviceTree& tree, u32 member, Search& search,
                             const Hard& hard = {}) {
    Stack stack;
    Walk<Search> walk = {tree, search, stack, u32(tree.roots[member].link)};
    keep_in_step<4, IS_SMALL>(walk, walk.root, search, hard);
}

// The whole warp walks for one query, and scans any subtree of up to `search.most_to_scan()` points
// as a leaf.
template <class Search>
__device__ void walk_by_warp(const DeviceTree& tree, u32 member, Search& search) {
    Stack stack;
    u32 link = tree.roots[member].link;
    for (Walk<Search> walk = {tree, search, stack, link}; link != DONE;) {
        u32 first = (link & ~LEAF) >> COUNT_BITS, count = link % (1 << COUNT_BITS);
        if (!(link & LEAF)) {
            const Ties ties = load_constant(tree.ties + link);
            first = ties.span[0], count = ties.span[1] - first;
        }
        if (count > search.most_to_scan()) {
            link = walk.step(link);
        } else {
            search.scan(first, count);
            link = walk.pop();
        }
    }
}
