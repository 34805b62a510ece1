// Marching cubes. A warp owns a leaf, and a lane two of its columns, and later every 32nd of its
// vertices and triangles.

KERNEL classify(March march, f32 level) {
    mask_values(
        march.field, march.classes, [](f32 value) { return isfinite(value); },
        [&](f32 value) { return value < level; });
}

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

    // Vertices are counted in the low half of a word and triangles in the high, so one scan does
    // both.
    constexpr u32 TRIANGLES = 16;
    u32 bits[2], counts[2];
#pragma unroll
    for (u32 i = 0; i < 2; ++i) {
        const u32 column = 2 * lane_index() + i;
        bits[i] = around.bits_of(column);
        counts[i] = __popc(crossed_edges(bits[i]));
        for (u32 cells = cut_cells(bits[i]); cells != 0; cells &= cells - 1)
            counts[i] += around.case_of(8 * column + __ffs(cells) - 1).triangles() << TRIANGLES;
    }
    const u32 through = warp_inclusive_sum(counts[0] + counts[1]);
    const u32 second = through - counts[1];
    const u32 first = second - counts[0];
    own_columns(march, number) = {{{bits[0], u16(first), u16(first >> TRIANGLES)},
                                   {bits[1], u16(second), u16(second >> TRIANGLES)}}};
    if (lane_index() != WARP - 1) return;
    march.starts[number] = u16(through);
    march.starts[march.field.leaves + number] = through >> TRIANGLES;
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

// A vertex or a triangle of a leaf. Lanes list those of their own columns, and then share the list
// evenly, so that their writes are coalesced.
struct Piece {
    u16 bits;

    // `part` is a vertex's axis, or a triangle's number in its cell.
    static __device__ Piece of(u32 offset, u32 part) { return {u16(offset << 3 | part)}; }
    __device__ u32 offset() const { return bits >> 3; }
    __device__ u32 part() const { return bits % 8; }
};

struct Passage {
    Coord start;
    bool starts_inside;
    f64 share;
    // Of the edge's ends.
    u64 rows[2];
};

// A warp's work on one leaf.
struct LeafWriter {
    const March& march;
    const LeafOfBatch& own;
    const Tree& tree;
    const Placement& placement;
    const Columns& columns;
    const Around& around;
    Piece* list;

    __device__ void list_vertices() const {
        u32 place = columns.each[0].first_vertex;
#pragma unroll
        for (u32 i = 0; i < 2; ++i) {
            const u32 column = 2 * lane_index() + i;
            for (u32 edges = crossed_edges(columns.each[i].bits); edges != 0; edges &= edges - 1) {
                const u32 edge = __ffs(edges) - 1;
                list[place++] = Piece::of(8 * column + edge % 8, edge / 8);
            }
        }
    }

    __device__ void list_triangles() const {
        u32 place = columns.each[0].first_triangle;
        u32 cells = cut_cells(columns.each[0].bits) | cut_cells(columns.each[1].bits) << 8;
        for (; cells != 0; cells &= cells - 1) {
            const u32 offset = 16 * lane_index() + __ffs(cells) - 1;
            const u32 count = around.case_of(offset).triangles();
            for (u32 i = 0; i < count; ++i) list[place++] = Piece::of(offset, i);
        }
    }

    // Where the field passes `level` on the piece's edge.
    __device__ Passage passage(Piece piece, f32 level) const {
        const uint3 step = {piece.part() == 0, piece.part() == 1, piece.part() == 2};
        const uint3 end = voxel_at(piece.offset(), step);
        const Leaf& other = tree.leaves()[around.leaf_holding(end) - tree.member->before.leaves];
        const u64 first = tree.first_row(*own.leaf) + rank_in_leaf(*own.leaf, piece.offset());
        const u64 second = tree.first_row(other) + rank_in_leaf(other, offset_of(end));
        const f64 from = march.field.values[first], to = march.field.values[second];
        const Coord start = child_at(own.leaf->min >> LEAF_LOG2, piece.offset(), LEAF_LOG2);
        return {start, from < to, (level - from) / (to - from), {first, second}};
    }

    // The number in the batch of the vertex on an edge of the cell at `offset`. It follows those
    // of the edge's column that have a lower bit.
    __device__ u64 vertex_on(u32 offset, CellEdge edge) const {
        const uint3 voxel = voxel_at(offset, edge.start());
        const u32 leaf = around.leaf_holding(voxel);
        const Column column = march.columns[leaf][offset_of(voxel) / 8];
        const u32 earlier = (1u << (8 * edge.axis() + voxel.z % 8)) - 1;
        return march.starts[leaf] + column.first_vertex + __popc(column.bits & earlier);
    }

    __device__ void write_triangles(Array<u32, 3>* triangles, u32 len) const {
        const u64 members_first = march.starts[tree.member->before.leaves];
        const auto& [x, y, z] = placement.steps.items;
        const bool is_mirrored = dot(xyz(x), cross(xyz(y), xyz(z))) < 0;
        for (u32 at = lane_index(); at < len; at += WARP) {
            const u32 offset = list[at].offset();
            const u32 edges = around.case_of(offset).edges_of(list[at].part());
            const auto corner = [&](u32 i) -> u32 {
                return vertex_on(offset, {edges >> 4 * i & 15}) - members_first;
            };
            triangles[at] = {corner(0), corner(is_mirrored ? 2 : 1), corner(is_mirrored ? 1 : 2)};
        }
    }
};

KERNEL __launch_bounds__(THREADS)
    write_pieces(March march, f32 level, const Placement* placements, u8* vertices, u32 form,
                 Crossing* crossings, Array<u32, 3>* triangles) {
    __shared__ Around arounds[THREADS / WARP];
    __shared__ Piece lists[THREADS / WARP][MOST_TRIANGLES * LEAF_VOXELS];
    const u64 number = thread_index() / WARP;
    if (number >= march.field.leaves) return;
    const u64* vertex_starts = march.starts;
    const u64* triangle_starts = march.starts + march.field.leaves;
    const u64 first_vertex = vertex_starts[number];
    const u64 first_triangle = triangle_starts[number];
    const u32 vertices_len = vertex_starts[number + 1] - first_vertex;
    const u32 triangles_len = triangle_starts[number + 1] - first_triangle;
    if (vertices_len + triangles_len == 0) return;

    const LeafOfBatch own = leaf_of_batch(march.field.batch, number);
    const Tree tree(march.field.batch, own.member);
    const Columns columns = own_columns(march, number);
    Around& around = arounds[warp_index()];
    const LeafWriter writer = {
        march, own, tree, placements[own.member], columns, around, lists[warp_index()]};

    writer.list_vertices();
    // This also lets the lanes see each other's part of the list.
    around.load(march, own);
    for (u32 at = lane_index(); at < vertices_len; at += WARP) {
        const Piece piece = writer.list[at];
        const auto [start, starts_inside, share, rows] = writer.passage(piece, level);
        if (form == AS_CUT) {
            const u32 flags = (starts_inside ? STARTS_INSIDE : 0) |
                              (around.is_on_rim(piece.offset(), piece.part()) ? IS_ON_RIM : 0);
            reinterpret_cast<Cut*>(vertices)[first_vertex + at] = {
                start, piece.part() | flags, {}, f32(share)};
        } else {
            const double3 index = xyz(start) + xyz(unit_step(piece.part())) * share;
            store_position(vertices, form == AS_F64, first_vertex + at, writer.placement, index);
        }
        if (crossings)
            crossings[first_vertex + at] = {{u32(rows[0]), u32(rows[1])}, own.member, piece.part()};
    }
    __syncwarp();

    writer.list_triangles();
    __syncwarp();
    writer.write_triangles(triangles + (first_triangle - triangle_starts[0]), triangles_len);
}
