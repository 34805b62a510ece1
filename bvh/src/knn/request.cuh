// What all kernels of k-NN share. A place that is still empty holds the bound.

inline __device__ Candidate first_bound(const Request& request) {
    return candidate(Real(request.farthest), NO_INDEX);
}

inline __device__ Hard hard_of(const Request& request) { return request.hard; }

inline __device__ i64 stored_index(Candidate found) { return i32(index_of(found)); }

inline __device__ Real stored_distance(Candidate found) {
    return index_of(found) == NO_INDEX ? infinity() : distance_of(found);
}

inline __device__ void store_place(const Request& request, u32 row, u32 place, Candidate found) {
    request.indices[u64(row) * request.k + place] = stored_index(found);
    request.squared_distances[u64(row) * request.k + place] = stored_distance(found);
}

// Stores the list of a thread that owns a query.
template <class Search>
__device__ void finish(const Asking&, const Search& search, const Request& request) {
    search.store_row(request.indices, request.k,
                     [](Candidate found) { return stored_index(found); });
    search.store_row(request.squared_distances, request.k,
                     [](Candidate found) { return stored_distance(found); });
}
