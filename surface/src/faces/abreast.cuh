// One walk through a mesh tree for a whole warp, which takes up to 32 parts or facets at a time. It
// waits for memory once for all of them.

constexpr u32 NODE_PLACES = 256, FACET_PLACES = 2 * LEAF_FACES * WARP;

// A stack in shared memory. The whole warp calls each method.
template <class Entry>
struct Pile {
    Entry* entries;
    u32 len = 0;

    __device__ void add(bool has_one, Entry entry) {
        const u32 lanes = __ballot_sync(ALL_LANES, has_one);
        if (has_one) entries[len + __popc(lanes & ((1u << lane_index()) - 1))] = entry;
        len += __popc(lanes);
    }

    // An entry for every `lanes_each` lanes. If there are too few, the last lanes get DONE.
    __device__ Entry take(u32 lanes_each) {
        __syncwarp();
        const bool has_one = lane_index() / lanes_each < len;
        len -= min(len, WARP / lanes_each);
        const Entry entry = has_one ? entries[len + lane_index() / lanes_each] : Entry{DONE};
        __syncwarp();
        return entry;
    }
};

// Two lanes take the parts of each node, and facets wait until there is one for each lane. False if
// the walk was given up, by the search or for want of places on its stack. The search defines:
//
//   struct Visit { u32 index; ... };   // the rest is handed down from a part to those below it
//   Visit look_at_parts(Visit own);    // with the part's link to open it, and else with DONE
//   bool look_at_facets(Visit own);    // whether to go on
//
// The whole warp calls both. Lanes with nothing to look at come last, and have the index DONE.
template <class Search>
__device__ bool walk_abreast(typename Search::Visit root, Search& search) {
    using Visit = typename Search::Visit;
    __shared__ Visit node_places[THREADS / WARP][NODE_PLACES],
        facet_places[THREADS / WARP][FACET_PLACES];
    Pile<Visit> nodes = {node_places[warp_index()]}, facets = {facet_places[warp_index()]};
    for (Visit part = lane_index() == 0 ? root : Visit{DONE};;) {
        Visit below = search.look_at_parts(part);
        const u32 link = below.index;
        nodes.add(!(link & LEAF), below);
        const u32 count = link & LEAF && link != DONE ? link % (1 << COUNT_BITS) : 0;
        below.index = (link & ~LEAF) >> COUNT_BITS;
        for (u32 i = 0; __any_sync(ALL_LANES, i < count); ++i, ++below.index)
            facets.add(i < count, below);
        while (facets.len >= (nodes.len > 0 ? WARP : 1))
            if (!search.look_at_facets(facets.take(1))) return false;
        __syncwarp();
        if (nodes.len == 0) return true;
        if (nodes.len > NODE_PLACES - WARP) return false;
        part = nodes.take(2);
        if (part.index != DONE) part.index = 2 * part.index + lane_index() % 2;
    }
}
