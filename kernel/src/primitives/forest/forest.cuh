// Connected components, as trees that any number of threads join at once.
//
// A node's link is how far before it its parent lies. So zeroed links make every node a tree of its
// own, and a tree's root is its least node, whatever the order of the joins.

struct Forest {
    u32* links;

    // It halves the path on its way. Whatever a race leaves there still leads to the root.
    __device__ u32 root(u32 node) const {
        for (u32 link = load_shared_by_blocks(links + node); link != 0;) {
            const u32 above = load_shared_by_blocks(links + node - link);
            if (above != 0) store_shared_by_blocks(links + node, link + above);
            node -= link, link = above;
        }
        return node;
    }

    __device__ void join(u32 a, u32 b) const {
        for (a = root(a), b = root(b); a != b; a = root(a), b = root(b)) {
            const u32 later = max(a, b);
            if (atomicCAS(links + later, 0, later - min(a, b)) == 0) return;
        }
    }
};
