// Fusing one frame of each member.
//
// In `mark_leaves` and `sum_rays` a thread owns a pixel or a piece of a ray, and a block has those
// of one member. They are the same piece of each ray, since those are much alike. In
// `update_leaves` a block owns a listed leaf, and a thread a few voxels. A camera's voxel reads its
// own pixel. A scan's rays add whole numbers to sums first, which gives the same bits in any order.

constexpr u32 THREADS_EACH = IS_SCAN ? PIECES : 1;

struct OwnReading : Reading {
    const u32 member;
    const Sight& sight;
    const u32 index, piece = blockIdx.x % THREADS_EACH;

    __device__ explicit OwnReading(const Job& job)
        : Reading{},
          member(blockIdx.x / job.blocks_each),
          sight(job.sights[member]),
          index(blockIdx.x % job.blocks_each / THREADS_EACH * THREADS + threadIdx.x) {
        if (index >= sight.len) return;
        const f32* own = job.values + row() * (IS_SCAN ? 3 : 1);
        if constexpr (IS_SCAN)
            Reading::operator=(of_point(sight, {own[0], own[1], own[2]}, job.limit));
        else
            Reading::operator=(of_pixel(sight, index, *own, job.limit));
    }

    __device__ u64 row() const { return sight.first + index; }
    __device__ u64 key(Coord leaf) const { return key_of(member, sight.anchor + leaf); }
};

inline __device__ void list(const Job& job, const DeviceStore& store, Entry& entry) {
    if (entry.stamp == store.stamp || atomicExch(&entry.stamp, store.stamp) == store.stamp) return;
    entry.turn = atomicAdd(&job.tally->listed, 1);
    store.table[entry.turn].listed = &entry - store.table;
}

// Lists a leaf. One that is missing is added if CLAIMS, and otherwise passed over.
template <bool CLAIMS>
__device__ void mark(const Job& job, const DeviceStore& store, u64 key) {
    const Probed probed = probe<CLAIMS>(store, key, MOST_PROBES);
    if (!probed.entry) return store_shared_by_blocks(&job.tally->is_full, 1u);
    if (CLAIMS && !probed.is_found)
        probed.entry->slot = store.leaves + atomicAdd(&job.tally->added, 1);
    if (CLAIMS || (probed.is_found && is_seen(probed.entry))) list(job, store, *probed.entry);
}

// Every thread of the warp must call this, with the bits of a number that is not negative.
inline __device__ void raise_to(u32* greatest, u32 bits) {
    bits = warp_max(bits);
    if (lane_index() == 0 && bits > load_shared_by_blocks(greatest)) atomicMax(greatest, bits);
}

// Called by the whole warp.
__device__ void check(const Job& job, const DeviceStore& store, const OwnReading& own) {
    const u32 channels = store.planes - FEATURES;
    raise_to(&job.tally->farthest, __float_as_uint(own.distance));
    for (u32 channel = 0; channel < channels; ++channel) {
        const f32 feature = own.exists ? job.features[own.row() * channels + channel] : 0;
        if (!isfinite(feature)) atomicMax(&job.tally->not_bad_row, ~own.row());
        if (IS_SCAN)
            raise_to(job.greatest + own.member * channels + channel,
                     __float_as_uint(fabsf(feature)));
    }
}

KERNEL __launch_bounds__(THREADS)
    mark_leaves(__grid_constant__ const Job job, __grid_constant__ const DeviceStore store,
                Tally* report) {
    const OwnReading own(job);
    const bool counts =
        own.exists && own.distance <= FARTHEST && !load_shared_by_blocks(&job.tally->is_full);
    // Few rays have a last piece, so its threads have the time.
    if (own.piece == THREADS_EACH - 1) check(job, store, own);
    u32 nth = 0;
    for_each_leaf_around(own.sight, counts ? own.place : float3{}, job.truncation,
                         job.leaves_across, [&](Coord leaf, bool is_near) {
                             if (nth++ % THREADS_EACH != own.piece) return;
                             // Neighbouring pixels mostly have the same leaves.
                             const u64 key = counts && is_near ? own.key(leaf) : NO_KEY,
                                       before = __shfl_up_sync(ALL_LANES, key, 1);
                             if (key != NO_KEY && (lane_index() == 0 || key != before))
                                 mark<true>(job, store, key);
                         });
    if (IS_SCAN && counts && store.leaves > 0) {
        const auto look = [&](Coord leaf) { return mark<false>(job, store, own.key(leaf)), false; };
        walk(own.sight, own.place, job.truncation + 1, own.piece, look, [](Coord, f32) {});
    }
    if (is_last_block(&job.tally->finished, gridDim.x) && threadIdx.x < sizeof(Tally) / sizeof(u32))
        reinterpret_cast<u32*>(report)[threadIdx.x] =
            load_shared_by_blocks(reinterpret_cast<u32*>(job.tally) + threadIdx.x);
}

// Lists the seen leaves in a camera's view. A thread owns a leaf of a member's box, or with no
// `sides` an entry.
KERNEL list_view(__grid_constant__ const Job job, __grid_constant__ const DeviceStore store,
                 Array<u32, 3> sides, f32 reach, u32 len) {
    if (thread_index() >= len) return;
    const u32 at = thread_index(), each = sides[0] * sides[1] * sides[2];
    const u64 listed_key = each > 0 ? NO_KEY : store.table[at].key;
    const u32 member = each > 0 ? at / each : member_of(listed_key);
    const Sight& sight = job.sights[member];
    const Coord leaf =
        each > 0 ? leaf_of_box(sight, at % each, sides, reach) : leaf_of(listed_key) - sight.anchor;
    if (!may_see(sight, leaf, reach)) return;
    Entry* entry = each > 0 ? find(store, key_of(member, sight.anchor + leaf)) : store.table + at;
    if (is_seen(entry)) list(job, store, *entry);
}

// What a term of 1 stands for, where none is greater than this.
inline __device__ f64 unit_for(f32 greatest) {
    const i32 exponent = i32(__float_as_uint(greatest) >> 23) - 126;
    return __longlong_as_double(i64(1023 + exponent - TERM_BITS) << 52);
}

inline __device__ f64 unit_of(const Job& job, const DeviceStore& store, u32 member, u32 plane) {
    if (plane == DISTANCES) return unit_for(job.truncation);
    return unit_for(
        __uint_as_float(job.greatest[member * (store.planes - FEATURES) + plane - FEATURES]));
}

// The term of a distance in free space. Most are, and they all meet at the sensor. So the sums
// leave it out, and those readings are only counted.
inline __device__ i64 free_term(const Job& job) {
    return job.truncation / unit_for(job.truncation);
}

// `sums` start at zero, and are laid out as the listed leaves.
KERNEL __launch_bounds__(THREADS) sum_rays(__grid_constant__ const Job job,
                                           __grid_constant__ const DeviceStore store, u64* sums) {
    const OwnReading own(job);
    if (!own.exists) return;
    u64* of_leaf;
    // A power of two, so this is exact.
    const f64 per_distance = 1 / unit_of(job, store, own.member, DISTANCES);
    const i64 left_out = free_term(job);
    const auto look = [&](Coord leaf) {
        const Entry* entry = find(store, own.key(leaf));
        if (!entry || entry->stamp != store.stamp) return false;
        of_leaf = sums + u64(entry->turn) * store.planes * LEAF_VOXELS;
        return true;
    };
    walk(own.sight, own.place, job.truncation + 1, own.piece, look, [&](Coord voxel, f32 distance) {
        if (!(distance > -job.truncation)) return;
        u64* of_voxel = of_leaf + slot_of(voxel, LEAF_LOG2);
        atomicAdd(of_voxel + WEIGHTS * LEAF_VOXELS, 1ull);
        const auto add = [&](u32 plane, i64 term) {
            atomicAdd(of_voxel + plane * LEAF_VOXELS, u64(term));
        };
        if (distance < job.truncation) add(DISTANCES, i64(distance * per_distance) - left_out);
        for (u32 plane = FEATURES; plane < store.planes; ++plane) {
            const f32 feature =
                job.features[own.row() * (store.planes - FEATURES) + plane - FEATURES];
            add(plane, feature / unit_of(job, store, own.member, plane));
        }
    });
}

// A thread of `update_leaves` owns so many voxels that follow each other.
constexpr u32 OWN = LEAF_VOXELS / THREADS;

template <class T>
struct alignas(16) Own : Array<T, OWN> {};

// Takes `counts` readings into the thread's voxels, whose means for a plane are `given(plane)`.
// Every thread of the block must call this.
template <class Given>
__device__ void update_voxels(const Job& job, const DeviceStore& store, Entry& entry,
                              Own<f32> counts, Given given) {
    const bool was_seen = is_seen(&entry);
    Own<f32>* values = reinterpret_cast<Own<f32>*>(values_of(store, entry)) + threadIdx.x;
    bool takes = false, has_changed = false;
    for (f32 count : counts.items) takes |= count > 0;
    if (!__syncthreads_or(takes)) return;
    if (takes || !was_seen) {
        const Own<f32> weights = was_seen ? values[WEIGHTS * THREADS] : Own<f32>{};
        for (u32 plane = 0; plane < store.planes; ++plane) {
            Own<f32> own = was_seen ? values[plane * THREADS] : Own<f32>{};
            const Own<f32> means = plane == WEIGHTS || !takes ? Own<f32>{} : given(plane);
#pragma unroll
            for (u32 i = 0; i < OWN; ++i) {
                if (counts[i] == 0) continue;
                const f32 old = own[i], share = counts[i] / (weights[i] + counts[i]);
                // Two products, since a difference could overflow.
                own[i] = plane == WEIGHTS ? fminf(old + counts[i], job.max_weight)
                                          : __fadd_rn(old, __fsub_rn(__fmul_rn(means[i], share),
                                                                     __fmul_rn(old, share)));
                has_changed |= own[i] != old;
            }
            values[plane * THREADS] = own;
        }
    }
    if (__syncthreads_or(has_changed) && threadIdx.x == 0) entry.changed = job.version;
}

template <class Of>
__device__ Own<f32> for_own(Of of) {
    Own<f32> own;
#pragma unroll
    for (u32 i = 0; i < OWN; ++i) own[i] = of(i);
    return own;
}

// `sums` are a scan's.
KERNEL __launch_bounds__(THREADS)
    update_leaves(__grid_constant__ const Job job, __grid_constant__ const DeviceStore store,
                  const i64* sums) {
    for (u32 turn = blockIdx.x; turn < job.tally->listed; turn += gridDim.x) {
        Entry& entry = store.table[store.table[turn].listed];
        const u32 member = member_of(entry.key);
        const Sight& sight = job.sights[member];
        if constexpr (IS_SCAN) {
            const Own<i64>* own = reinterpret_cast<const Own<i64>*>(sums) +
                                  u64(turn) * store.planes * THREADS + threadIdx.x;
            const Own<i64> counts = own[WEIGHTS * THREADS];
            update_voxels(
                job, store, entry, for_own([&](u32 i) { return counts[i]; }), [&](u32 plane) {
                    const Own<i64> terms = own[plane * THREADS];
                    const i64 left_out = plane == DISTANCES ? free_term(job) : 0;
                    return for_own([&](u32 i) {
                        if (counts[i] == 0) return 0.f;
                        const f32 mean = f64(terms[i] + counts[i] * left_out) / counts[i] *
                                         unit_of(job, store, member, plane);
                        return plane == DISTANCES ? __fmul_rn(mean, sight.voxel_size) : mean;
                    });
                });
        } else {
            const f32 truncation = __fmul_rn(job.truncation, sight.voxel_size);
            i32 pixels[OWN];
            const Own<f32> ahead = for_own([&](u32 i) {
                f32 z;
                pixels[i] = project(
                    sight,
                    child_at(leaf_of(entry.key) - sight.anchor, OWN * threadIdx.x + i, LEAF_LOG2),
                    z);
                const f32 depth = pixels[i] < 0 ? 0 : job.values[sight.first + pixels[i]];
                if (!(depth > 0 && depth <= job.limit && depth - z > -truncation)) pixels[i] = -1;
                return fminf(depth - z, truncation);
            });
            update_voxels(
                job, store, entry, for_own([&](u32 i) { return pixels[i] >= 0; }), [&](u32 plane) {
                    if (plane == DISTANCES) return ahead;
                    return for_own([&](u32 i) {
                        const u64 row = sight.first + pixels[i];
                        return pixels[i] < 0 ? 0
                                             : job.features[row * (store.planes - FEATURES) +
                                                            plane - FEATURES];
                    });
                });
        }
    }
}
