// What marching cubes knows of a leaf from bits alone: which edges are crossed, and each cell's
// case.

// One of `CASES`, which cases.rs packs: the number of triangles, and the edges of their corners.
struct Case {
    u64 bits;

    __device__ u32 triangles() const { return bits >> CASE_COUNT_SHIFT; }
    // Corner i of the triangle is on the edge in nibble i.
    __device__ u32 edges_of(u32 triangle) const { return bits >> 12 * triangle; }
};

// One of a cell's 12 edges, numbered as by `edge_at` in cases.rs: four along each axis, of which
// bit 0 is the step along the next axis, and bit 1 that along the one after.
struct CellEdge {
    u32 number;

    __device__ u32 axis() const { return number / 4; }

    // From the cell's first corner to the edge's start. Bits 0 to 2 of `steps` are x, y and z, and
    // a second copy of the two bits makes the shift a rotation. So edge 6, which runs along y and
    // has the bits 10, gives 100100 << 1 >> 3 = 1001: a step along x.
    __device__ uint3 start() const {
        const u32 twice = number % 4 * (1 << 1 | 1 << 4);
        const u32 steps = twice << axis() >> 3;
        return {steps & 1, steps >> 1 & 1, steps >> 2 & 1};
    }
};

// `Column::bits` has a byte for the crossed edges along each axis, and then one for the cells that
// have triangles. Bit z of each is for the voxel at z.
__device__ u32 crossed_edges(u32 bits) { return bits & 0xffffff; }
__device__ u32 cut_cells(u32 bits) { return bits >> 24; }

// A leaf's voxels, and one more on every side. Coordinates count from its first voxel.
struct Around {
    // A line of voxels along z has two halves, with bit z + 1 of each for the voxel at z:
    //
    //     bits 25 to 16   inside
    //     bits  9 to  0   valid
    static constexpr u32 INSIDE = 16;
    static constexpr u32 FIRST_OF_BOTH = 1 | 1 << INSIDE;
    static constexpr u32 OWN_LEAF = 13;

    // The numbers in the batch of the 27 leaves, with z running fastest.
    u32 leaves[27];
    // By x + 1 and y + 1.
    u32 lines[10][10];

    // Called by one whole warp.
    __device__ void load(const March& march, const LeafOfBatch& own) {
        const Tree tree(march.field.batch, own.member);
        if (const i32 i = lane_index(); i < 27) {
            const Leaf* leaf = tree.find_leaf((own.leaf->min >> LEAF_LOG2) +
                                              Coord{i / 9 - 1, i / 3 % 3 - 1, i % 3 - 1});
            leaves[i] = leaf ? tree.member->before.leaves + (leaf - tree.leaves()) : NO_LEAF;
        }
        __syncwarp();
        for (u32 line = lane_index(); line < 100; line += WARP) {
            // These count from the first voxel of the 27 leaves.
            const u32 x = line / 10 + 7, y = line % 10 + 7;
            const auto part_in = [&](u32 leaf_z) -> u32 {
                const u32 number = leaves[x / 8 * 9 + y / 8 * 3 + leaf_z];
                if (number == NO_LEAF) return 0;
                const u8* valid =
                    reinterpret_cast<const u8*>(march.classes + number) + x % 8 * 8 + y % 8;
                return __ldg(valid) | __ldg(valid + sizeof(Mask)) << INSIDE;
            };
            const u32 last_below = part_in(0) >> 7 & FIRST_OF_BOTH;
            const u32 first_above = part_in(2) & FIRST_OF_BOTH;
            lines[line / 10][line % 10] = last_below | part_in(1) << 1 | first_above << 9;
        }
        __syncwarp();
    }

    __device__ u32 leaf_holding(uint3 voxel) const {
        return leaves[OWN_LEAF + voxel.x / 8 * 9 + voxel.y / 8 * 3 + voxel.z / 8];
    }

    // In each half, the cells of a line whose eight corners all have the bit, after `flip`.
    __device__ u32 all_corners(u32 x, u32 y, u32 flip = 0) const {
        const u32 bits = (lines[x][y] ^ flip) & (lines[x][y + 1] ^ flip) &
                         (lines[x + 1][y] ^ flip) & (lines[x + 1][y + 1] ^ flip);
        return bits & bits >> 1;
    }

    // `Column::bits`. An edge is crossed if its ends differ, and one of its four cells is valid.
    __device__ u32 bits_of(u32 column) const {
        const u32 x = column / 8 + 1, y = column % 8 + 1;
        const u32 here = lines[x][y];
        const u32 own = all_corners(x, y);
        const u32 before_x = all_corners(x - 1, y);
        const u32 before_y = all_corners(x, y - 1);
        const u32 before_both = all_corners(x - 1, y - 1);
        const auto or_below = [](u32 cells) { return cells | cells << 1; };
        // The leaf's own eight, of those with `differing` in the inside half and `cells` in the
        // valid.
        const auto byte = [](u32 differing, u32 cells) {
            return (differing >> INSIDE & cells) >> 1 & 0xff;
        };
        const u32 along_x = byte(here ^ lines[x + 1][y], or_below(own | before_y));
        const u32 along_y = byte(here ^ lines[x][y + 1], or_below(own | before_x));
        const u32 along_z = byte(here ^ here >> 1, own | before_x | before_y | before_both);
        const u32 mixed_cells = byte(~own & ~all_corners(x, y, ~0u), own);
        return along_x | along_y << 8 | along_z << 16 | mixed_cells << 24;
    }

    // Whether one of the four cells around an edge is not valid.
    __device__ bool is_on_rim(u32 offset, u32 axis) const {
        const u32 x = offset / 64 + 1, y = offset / 8 % 8 + 1, z = offset % 8 + 1;
        const u32 back_x = axis != 0, back_y = axis != 1;
        const u32 cells = all_corners(x, y) & all_corners(x - back_x, y) &
                          all_corners(x, y - back_y) & all_corners(x - back_x, y - back_y);
        return !((axis == 2 ? cells : cells & cells << 1) >> z & 1);
    }

    __device__ Case case_of(u32 offset) const {
        const u32 x = offset / 64 + 1, y = offset / 8 % 8 + 1, z = offset % 8 + 1;
        const auto pair = [&](u32 i) {
            return (lines[x + i / 2][y + i % 2] >> (INSIDE + z) & 3) << 2 * i;
        };
        return {__ldg(CASES + (pair(0) | pair(1) | pair(2) | pair(3)))};
    }
};
