// What the steps of orienting share. All threads of a launch take each step together, and stride
// over its items.

// The `copies` of a face that has fewer than three vertices, and the `edges` of one that does not
// count: that one, and any but the first of its copies.
constexpr u32 NO_SLOT = 0xffffffff;

// Where a face stands in its patch.
struct Standing {
    u32 patch;
    // -1 if it runs against the patch's first face.
    i32 way;
};

struct Steps {
    const Orienting& job;
    Progress& progress;
    GridBarrier barrier = {&progress.arrivals};
    const u32 len = first_row(job.mesh.members, job.mesh.members.len);

    template <class Work>
    __device__ void for_each(u32 items, Work work) const {
        for (u32 item = thread_index(); item < items; item += thread_count()) work(item);
    }

    // A whole step: `work(row, face)` for each face that counts, and then the barrier.
    template <class Work>
    __device__ void step(Work work) {
        for_each(len, [&](u32 row) {
            Face face = job.faces[row];
            if (face.edges[0] != NO_SLOT) work(row, face);
        });
        barrier.wait();
    }

    // The same with `work(row, patch, summary)`.
    template <class Work>
    __device__ void step_by_patch(Work work) {
        for_each(len, [&](u32 row) {
            if (job.patches[row].faces > 0) work(row, job.patches[row], summary_of(row));
        });
        barrier.wait();
    }

    __device__ u32 member_of(u32 face) const { return member_holding(job.mesh.members, face); }
    __device__ Summary& summary_of(u32 face) const { return job.rim.summaries[member_of(face)]; }

    // In a patch that has only one side, as a Moebius strip does, each face stands as it is given.
    __device__ Standing standing_of(u32 face) const {
        const u32 root = Forest{job.links}.root(2 * face);
        return {root / 2, root % 2 ? -1 : 1};
    }
};

// Many threads would otherwise queue to write the same word.
inline __device__ void set_flags(u32& word, u32 flags) {
    if (~__ldcg(&word) & flags) atomicOr(&word, flags);
}

// 1 if the edge from `corner` runs towards the higher row, and else -1.
inline __device__ i32 way_along(const Array<u32, 3>& rows, u32 corner) {
    return rows[corner] < rows[(corner + 1) % 3] ? 1 : -1;
}

inline __device__ f64 flat_volume(const Patch& patch) {
    return FLAT_VOLUME * patch.area * sqrt(patch.area);
}
