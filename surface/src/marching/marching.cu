// Marching cubes. A warp owns a leaf, and a lane two of its columns, and later every 32nd of its
// vertices and triangles.

constexpr u32 EDGE_BITS = 0xffffff;

KERNEL classify(March march, f32 level) {
    mask_values(
        march.field, march.classes, [](f32 value) { return isfinite(value); },
        [&](f32 value) { return value < level; });
}

// A leaf's voxels, and one more on every side. Coordinates count from its first voxel.
struct Around {
    // The numbers in the batch of the 27 leaves.
    u32 leaves[27];
    // For each x and y from -1, a bit for each z from -1: the valid voxels, and 16 bits higher
    // those inside.
    u32 rows[10][10];

    // Called by one whole warp.
    __device__ void load(const March& march, const LeafOfBatch& own) {
        const Tree tree(march.field.batch, own.member);
        if (const i32 i = lane_index(); i < 27) {
            const Leaf* leaf = tree.find_leaf((own.leaf->min >> LEAF_LOG2) +
                                              Coord{i / 9 - 1, i / 3 % 3 - 1, i % 3 - 1});
            leaves[i] = leaf ? tree.member->before.leaves + (leaf - tree.leaves()) : NO_LEAF;
        }
        __syncwarp();
        for (u32 row = lane_index(); row < 100; row += WARP) {
            const u32 x = row / 10 + 7, y = row % 10 + 7;
            const auto bytes = [&](u32 z) -> u32 {
                const u32 number = leaves[x / 8 * 9 + y / 8 * 3 + z];
                if (number == NO_LEAF) return 0;
                const u8* valid =
                    reinterpret_cast<const u8*>(march.classes + number) + x % 8 * 8 + y % 8;
                return __ldg(valid) | __ldg(valid + sizeof(Mask)) << 16;
            };
            rows[row / 10][row % 10] =
                (bytes(0) >> 7 & 0x10001) | bytes(1) << 1 | (bytes(2) & 0x10001) << 9;
        }
        __syncwarp();
    }

    __device__ u32 leaf_holding(uint3 voxel) const {
        return leaves[13 + voxel.x / 8 * 9 + voxel.y / 8 * 3 + voxel.z / 8];
    }

    // The cells of a column whose corners all have a bit, or all lack it.
    __device__ u32 all(u32 x, u32 y, u32 flip = 0) const {
        const u32 bits = (rows[x][y] ^ flip) & (rows[x][y + 1] ^ flip) & (rows[x + 1][y] ^ flip) &
                         (rows[x + 1][y + 1] ^ flip);
        return bits & bits >> 1;
    }

    __device__ u32 bits_of(u32 column) const {
        const u32 x = column / 8 + 1, y = column % 8 + 1, here = rows[x][y];
        const u32 own = all(x, y), before_x = all(x - 1, y), before_y = all(x, y - 1),
                  before_both = all(x - 1, y - 1);
        const auto or_below = [](u32 cells) { return cells | cells << 1; };
        const auto byte = [](u32 differing, u32 cells) {
            return (differing >> 16 & cells) >> 1 & 0xff;
        };
        return byte(here ^ rows[x + 1][y], or_below(own | before_y)) |
               byte(here ^ rows[x][y + 1], or_below(own | before_x)) << 8 |
               byte(here ^ here >> 1, own | before_x | before_y | before_both) << 16 |
               byte(~own & ~all(x, y, ~0u), own) << 24;
    }

    __device__ u64 case_of(u32 offset) const {
        const u32 x = offset / 64 + 1, y = offset / 8 % 8 + 1, z = offset % 8 + 17;
        const auto pair = [&](u32 i) { return (rows[x + i / 2][y + i % 2] >> z & 3) << 2 * i; };
        return __ldg(CASES + (pair(0) | pair(1) | pair(2) | pair(3)));
    }
};

// A lane's two columns are read and written together.
struct alignas(16) Columns {
    Column each[2];
};

__device__ Columns& own_columns(const March& march, u64 leaf) {
    return reinterpret_cast<Columns*>(march.columns + leaf)[lane_index()];
}

KERNEL __launch_bounds__(THREADS) count_pieces(March march) {
    __shared__ Around arounds[THREADS / WARP];
    const u64 number = thread_index() / WARP;
    if (number >= march.field.leaves) return;
    Around& around = arounds[warp_index()];
    around.load(march, leaf_of_batch(march.field.batch, number));

    // Vertices in the low half, and triangles in the high.
    u32 bits[2], counts[2];
#pragma unroll
    for (u32 i = 0; i < 2; ++i) {
        const u32 column = 2 * lane_index() + i;
        bits[i] = around.bits_of(column), counts[i] = __popc(bits[i] & EDGE_BITS);
        for (u32 cells = bits[i] >> 24; cells != 0; cells &= cells - 1)
            counts[i] += around.case_of(8 * column + __ffs(cells) - 1) >> 60 << 16;
    }
    const u32 through = warp_inclusive_sum(counts[0] + counts[1]), second = through - counts[1],
              first = second - counts[0];
    own_columns(march, number) = {
        {{bits[0], u16(first), u16(first >> 16)}, {bits[1], u16(second), u16(second >> 16)}}};
    if (lane_index() == WARP - 1)
        march.starts[number] = u16(through),
        march.starts[march.field.leaves + number] = through >> 16;
}

// A thread owns a member, or the end.
KERNEL report_firsts(March march, Array<u64, 2>* firsts) {
    const Directory& batch = march.field.batch;
    if (thread_index() > batch.len) return;
    const u64 leaf = thread_index() < batch.len ? batch.members[thread_index()].before.leaves
                                                : march.field.leaves;
    firsts[thread_index()] = {march.starts[leaf], march.starts[march.field.leaves + leaf]};
}

__device__ uint3 voxel_at(u32 offset, uint3 step) {
    return {offset / 64 + step.x, offset / 8 % 8 + step.y, offset % 8 + step.z};
}
__device__ u32 offset_of(uint3 voxel) { return voxel.x % 8 * 64 + voxel.y % 8 * 8 + voxel.z % 8; }

KERNEL __launch_bounds__(THREADS)
    write_pieces(March march, f32 level, const Placement* placements, u8* vertices, u32 is_double,
                 Crossing* crossings, Array<u32, 3>* triangles) {
    __shared__ Around arounds[THREADS / WARP];
    // For each vertex, and then for each triangle: its voxel's offset, and three bits of axis or of
    // number.
    __shared__ u16 lists[THREADS / WARP][5 * LEAF_VOXELS];
    const u64 number = thread_index() / WARP, leaves = march.field.leaves;
    if (number >= leaves) return;
    const u64 first_vertex = march.starts[number], first_triangle = march.starts[leaves + number];
    const u32 vertices_len = march.starts[number + 1] - first_vertex,
              triangles_len = march.starts[leaves + number + 1] - first_triangle;
    if (vertices_len + triangles_len == 0) return;
    const LeafOfBatch own = leaf_of_batch(march.field.batch, number);
    const Tree tree(march.field.batch, own.member);
    const Placement& placement = placements[own.member];
    const Columns columns = own_columns(march, number);
    Around& around = arounds[warp_index()];
    u16* list = lists[warp_index()];

    u32 place = columns.each[0].first_vertex;
#pragma unroll
    for (u32 i = 0; i < 2; ++i) {
        for (u32 edges = columns.each[i].bits & EDGE_BITS; edges != 0; edges &= edges - 1)
            list[place++] =
                (16 * lane_index() + 8 * i + (__ffs(edges) - 1) % 8) << 3 | (__ffs(edges) - 1) / 8;
    }
    around.load(march, own);
    for (u32 at = lane_index(); at < vertices_len; at += WARP) {
        const u32 offset = list[at] >> 3, axis = list[at] % 8;
        const uint3 step = {axis == 0, axis == 1, axis == 2}, end = voxel_at(offset, step);
        const Leaf& other = tree.leaves()[around.leaf_holding(end) - tree.member->before.leaves];
        const u64 rows[] = {tree.first_row(*own.leaf) + rank_in_leaf(*own.leaf, offset),
                            tree.first_row(other) + rank_in_leaf(other, offset_of(end))};
        const f64 from = march.field.values[rows[0]],
                  share = (level - from) / (march.field.values[rows[1]] - from);
        const double3 index = xyz(child_at(own.leaf->min >> LEAF_LOG2, offset, LEAF_LOG2)) +
                              double3{f64(step.x), f64(step.y), f64(step.z)} * share;
        const double3 vertex = xyz(placement.origin) + combined(placement.steps, index);
        if (is_double) {
            reinterpret_cast<double3*>(vertices)[first_vertex + at] = vertex;
        } else {
            reinterpret_cast<float3*>(vertices)[first_vertex + at] = narrowed(vertex);
        }
        if (crossings)
            crossings[first_vertex + at] = {{u32(rows[0]), u32(rows[1])}, own.member, axis};
    }
    __syncwarp();

    place = columns.each[0].first_triangle;
    for (u32 cells = columns.each[0].bits >> 24 | columns.each[1].bits >> 24 << 8; cells != 0;
         cells &= cells - 1) {
        const u32 offset = 16 * lane_index() + __ffs(cells) - 1,
                  count = around.case_of(offset) >> 60;
        for (u32 i = 0; i < count; ++i) list[place++] = offset << 3 | i;
    }
    __syncwarp();
    const u64 members_first = march.starts[tree.member->before.leaves];
    const bool is_mirrored =
        dot(xyz(placement.steps[0]), cross(xyz(placement.steps[1]), xyz(placement.steps[2]))) < 0;
    for (u32 at = lane_index(); at < triangles_len; at += WARP) {
        const u32 offset = list[at] >> 3, edges = around.case_of(offset) >> 12 * (list[at] % 8);
        const auto vertex_on = [&](u32 corner) -> u32 {
            // The edge's two offsets, turned to the axes that follow its own.
            const u32 edge = edges >> 4 * corner & 15, axis = edge / 4,
                      steps = (edge % 4 * 0b10010) << axis >> 3;
            const uint3 voxel = voxel_at(offset, {steps & 1, steps >> 1 & 1, steps >> 2 & 1});
            const u32 leaf = around.leaf_holding(voxel);
            const Column column = march.columns[leaf][offset_of(voxel) / 8];
            return march.starts[leaf] - members_first + column.first_vertex +
                   __popc(column.bits & ((1u << (8 * axis + voxel.z % 8)) - 1));
        };
        triangles[first_triangle - march.starts[leaves] + at] = {
            vertex_on(0), vertex_on(is_mirrored ? 2 : 1), vertex_on(is_mirrored ? 1 : 2)};
    }
}
