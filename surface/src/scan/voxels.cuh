// The voxels around each voxel, as in voxels.rs.

inline __device__ Coord beside(Coord voxel, u32 side) {
    const i32 way = side % 2 ? 1 : -1;
    return voxel + Coord{way * (side / 2 == 0), way * (side / 2 == 1), way * (side / 2 == 2)};
}

inline __device__ void turn(f32& distance) {
    distance = distance < 0 ? -distance : -fmaxf(distance, 0x1p-126f);
}

struct Around {
    u32 outside, inside;

    __device__ bool lacks_any_of(u32 bits) const { return ((outside | inside) & bits) != bits; }

    __device__ bool has_both_signs_in(u32 bits) const { return outside & bits && inside & bits; }

    __device__ bool is_at_tear() const {
        return (has_both_signs_in(1 << 13 | 1 << 22) && lacks_any_of(0777777000)) ||
               (has_both_signs_in(1 << 13 | 1 << 16) && lacks_any_of(0770770770)) ||
               (has_both_signs_in(1 << 13 | 1 << 14) && lacks_any_of(0666666666));
    }
};

// A block owns a leaf, and finds the leaves beside it once. Places count from its first voxel, and
// go from -8 to 15.
struct Surroundings {
    const DeviceField& field;
    const LeafOfBatch own;
    const Tree tree;
    const Leaf** leaves;

    __device__ Surroundings(const DeviceField& field)
        : field(field), own(leaf_of_batch(field.batch, blockIdx.x)), tree(field.batch, own.member) {
        __shared__ const Leaf* found[27];
        const i32 i = threadIdx.x;
        if (i < 27)
            found[i] = tree.find_leaf((own.leaf->min >> LEAF_LOG2) +
                                      Coord{i / 9 - 1, i / 3 % 3 - 1, i % 3 - 1});
        __syncthreads();
        leaves = found;
    }

    // Or -1.
    __device__ i64 row_at(Coord place) const {
        const Coord leaf = place >> LEAF_LOG2;
        return tree.row_in(leaves[13 + 9 * leaf[0] + 3 * leaf[1] + leaf[2]], place);
    }

    // Calls `visit(row, place)`.
    template <class Visit>
    __device__ void for_each_voxel(Visit visit) const {
        for (u32 offset = threadIdx.x; offset < LEAF_VOXELS; offset += THREADS) {
            const Coord place = child_at({}, offset, LEAF_LOG2);
            if (const i64 row = tree.row_in(own.leaf, place); row >= 0) visit(row, place);
        }
    }

    // Calls `visit(row, place, around)`. First each thread notes the signs of one line along z.
    template <class Visit>
    __device__ void for_each_around(Visit visit) const {
        __shared__ u32 lines[10][10];
        static_assert(THREADS >= 100);
        if (const i32 x = threadIdx.x / 10, y = threadIdx.x % 10; x < 10) {
            u32 bits = 0;
#pragma unroll
            for (i32 z = 0; z < 10; ++z) {
                const i64 row = row_at({x - 1, y - 1, z - 1});
                if (row >= 0) bits |= (field.values[row] < 0 ? 1 << 16 : 1) << z;
            }
            lines[x][y] = bits;
        }
        __syncthreads();
        for_each_voxel([&](i64 row, Coord place) {
            Around around = {};
#pragma unroll
            for (u32 i = 0; i < 9; ++i) {
                const u32 bits = lines[place[0] + i / 3][place[1] + i % 3] >> place[2];
                around.outside |= (bits & 7) << 3 * i, around.inside |= (bits >> 16 & 7) << 3 * i;
            }
            visit(row, place, around);
        });
    }
};
