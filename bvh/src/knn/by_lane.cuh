// Exact k-NN in which a thread owns a query, and keeps its best candidates sorted in registers.
// A program says what becomes of them, by its `Request`, `first_bound`, `hard_of` and `finish`.

struct LaneSearch {
    const DeviceTree& tree;
    const Query& query;
    // For k below PLACES, the first hold zeros that nothing displaces, so the last is the bound.
    Candidate places[PLACES];

    __device__ LaneSearch(const DeviceTree& tree, const Query& query, const Request& request)
        : tree(tree), query(query) {
#pragma unroll
        for (u32 i = 0; i < PLACES; ++i)
            places[i] = i + request.k < PLACES ? Candidate{} : first_bound(request);
    }

    __device__ Candidate bound() const { return places[PLACES - 1]; }
    __device__ Candidate least_in(const Child& child) const {
        return least_in_box(child, query.position);
    }

    __device__ Candidate candidate_at(u32 place) const {
        const Packed point = load_constant(tree.packed + place);
        return candidate(squared_distance(query.position, vector(point.position)), point.index);
    }

    // Whole rows of a full list go out 16 bytes at a time.
    template <class T, class Value>
    __device__ void store_row(T* rows, u32 k, Value value) const {
        constexpr u32 WIDTH = PLACES == 1 ? 1 : 16 / sizeof(T);
        struct alignas(WIDTH * sizeof(T)) Piece {
            T values[WIDTH];
        };
        T* row = rows + u64(query.row) * k;
#pragma unroll
        for (u32 first = 0; first < PLACES; first += WIDTH) {
            Piece piece;
#pragma unroll
            for (u32 i = 0; i < WIDTH; ++i) {
                piece.values[i] = value(places[first + i]);
                if (k < PLACES && first + i + k >= PLACES)
                    row[first + i + k - PLACES] = piece.values[i];
            }
            if (k == PLACES) *reinterpret_cast<Piece*>(row + first) = piece;
        }
    }
};
