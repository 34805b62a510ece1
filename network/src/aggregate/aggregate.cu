// Sums over lists of rows. A warp owns one list, and up to 32 pieces of its result. Its lanes look
// up 32 entries at once. Then teams, each with a lane for each piece, take turns in those, and at
// the end the teams' sums are joined in a fixed order.

// The rows that a lane asks for before it uses the first.
constexpr u32 IN_FLIGHT = 4;

// A row that is read, for a pair.
struct Entry {
    u32 row = NO_ROW, pair = NO_ROW;
    Sum factor = 1;
};

inline __device__ Sum weight_of(const Job& job, u32 pair) {
    return IS_WEIGHTED ? Sum(reinterpret_cast<const Value*>(job.weights)[pair]) : 1;
}

struct OwnList {
    u64 list, piece;
    bool has_piece, is_first_team;

    __device__ explicit OwnList(const Job& job) {
        const u64 warp = thread_index() / WARP, tiles = (job.pieces + job.team - 1) / job.team;
        list = warp / tiles;
        piece = warp % tiles * job.team + lane_index() % job.team;
        has_piece = piece < job.pieces;
        is_first_team = lane_index() < job.team;
    }

    // Calls `use(entry, its piece)` for this team's share of the entries that `find(at)` gives.
    template <class Find, class Use>
    __device__ void for_each(const Job& job, u32 start, u32 end, Find find, Use use) const {
        const u32 teams = WARP / job.team, team = lane_index() / job.team;
        for (u32 first = start; first < end; first += WARP) {
            const Entry found = first + lane_index() < end ? find(first + lane_index()) : Entry{};
            for (u32 turn = 0; turn < min(WARP, end - first); turn += IN_FLIGHT * teams) {
                Entry entries[IN_FLIGHT];
                Piece values[IN_FLIGHT];
#pragma unroll
                for (u32 i = 0; i < IN_FLIGHT; ++i) {
                    const u32 finder = turn + i * teams + team;
                    const auto theirs = [&](auto own) {
                        return __shfl_sync(ALL_LANES, own, finder);
                    };
                    Entry& entry = entries[i];
                    entry.row = theirs(found.row);
                    if (IS_MAX) entry.pair = theirs(found.pair);
                    if (IS_MEAN || IS_WEIGHTED) entry.factor = theirs(found.factor);
                    if (finder >= WARP || !has_piece) entry.row = NO_ROW;
                    if (entry.row != NO_ROW)
                        values[i] = load_piece(job.values, entry.row * job.pieces + piece);
                }
#pragma unroll
                for (u32 i = 0; i < IN_FLIGHT; ++i) {
                    if (entries[i].row != NO_ROW) use(entries[i], values[i]);
                }
            }
        }
    }
};

template <class T>
__device__ T sum_of_teams(const Job& job, T sum) {
    for (u32 distance = job.team; distance < WARP; distance *= 2)
        sum += __shfl_xor_sync(ALL_LANES, sum, distance);
    return sum;
}

// A maximum so far. A NaN is above all numbers, and of equals the earlier pair wins.
struct Highest {
    Sum value = 0;
    u32 pair = NO_ROW;

    __device__ void meet(Sum other, u32 other_pair) {
        const bool are_equal = other == value || (isnan(other) && isnan(value));
        const bool wins = are_equal ? other_pair < pair : other > value || isnan(other);
        if (other_pair != NO_ROW && (pair == NO_ROW || wins)) value = other, pair = other_pair;
    }
};

KERNEL reduce_lists(__grid_constant__ const Job job, __grid_constant__ const DeviceLists lists,
                    u32* record) {
    const OwnList own(job);
    if (own.list >= job.rows) return;
    const List list(lists, own.list);
    Sum sums[PIECE] = {};
    Highest highest[PIECE];
    u32 count = 0;
    const auto find = [&](u32 pair) {
        return Entry{list.row_of(lists, pair), pair, weight_of(job, pair)};
    };
    own.for_each(job, list.start, list.end, find, [&](const Entry& entry, const Piece& values) {
        ++count;
#pragma unroll
        for (u32 i = 0; i < PIECE; ++i) {
            if (IS_MAX) highest[i].meet(values[i], entry.pair);
            sums[i] += IS_WEIGHTED ? entry.factor * values[i] : values[i];
        }
    });

    if (IS_MEAN) count = sum_of_teams(job, count);
#pragma unroll
    for (u32 i = 0; i < PIECE; ++i) {
        for (u32 distance = job.team; IS_MAX && distance < WARP; distance *= 2) {
            const Sum value = __shfl_xor_sync(ALL_LANES, highest[i].value, distance);
            highest[i].meet(value, __shfl_xor_sync(ALL_LANES, highest[i].pair, distance));
        }
        sums[i] = IS_MAX ? highest[i].value : sum_of_teams(job, sums[i]);
        if (IS_MEAN) sums[i] /= max(count, 1);
    }
    if (!own.has_piece || !own.is_first_team) return;
    const u64 index = own.list * job.pieces + own.piece;
    store_piece(job.result, index, sums);
    if (IS_MEAN && own.piece == 0) record[own.list] = count;
#pragma unroll
    for (u32 i = 0; IS_MAX && i < PIECE; ++i) record[index * PIECE + i] = highest[i].pair;
}

// Here a list is the pairs that have one row of the features, and what is read is upstream.
KERNEL spread_lists(__grid_constant__ const Job job, Names names, const u32* order,
                    const u32* starts, const u32* record) {
    const OwnList own(job);
    if (own.list >= job.rows) return;
    Sum sums[PIECE] = {};
    const auto find = [&](u32 at) {
        const u32 pair = order[at], row = IS_GATHER ? pair : names.queries[pair];
        return Entry{row, pair, IS_MEAN ? 1 / Sum(record[row]) : weight_of(job, pair)};
    };
    own.for_each(job, starts[own.list], starts[own.list + 1], find,
                 [&](const Entry& entry, const Piece& gradients) {
#pragma unroll
                     for (u32 i = 0; i < PIECE; ++i) {
                         if (!IS_MAX ||
                             record[(entry.row * job.pieces + own.piece) * PIECE + i] == entry.pair)
                             sums[i] += entry.factor * gradients[i];
                     }
                 });
#pragma unroll
    for (u32 i = 0; i < PIECE; ++i) sums[i] = sum_of_teams(job, sums[i]);
    if (own.has_piece && own.is_first_team)
        store_piece(job.result, own.list * job.pieces + own.piece, sums);
}

// A thread owns a piece of a pair's row.
KERNEL copy_rows(Job job, Names names) {
    const u64 pair = thread_index() / job.pieces, piece = thread_index() % job.pieces;
    if (pair >= job.rows) return;
    const u32 row = names.rows[pair];
    reinterpret_cast<Piece*>(job.result)[thread_index()] =
        row == NO_ROW ? Piece{} : load_piece(job.values, row * job.pieces + piece);
}

// A team owns a pair, whose weight's gradient is the product of its row with its query's upstream.
KERNEL weigh_pairs(Job job, Names names, const u8* upstream) {
    const u64 pair = thread_index() / job.team;
    const u32 row = pair < job.rows ? names.rows[pair] : NO_ROW;
    Sum sum = 0;
    for (u64 piece = lane_index() % job.team; row != NO_ROW && piece < job.pieces;
         piece += job.team) {
        const Piece values = load_piece(job.values, row * job.pieces + piece);
        const Piece gradients = load_piece(upstream, names.queries[pair] * job.pieces + piece);
#pragma unroll
        for (u32 i = 0; i < PIECE; ++i) sum += values[i] * gradients[i];
    }
    for (u32 distance = 1; distance < job.team; distance *= 2)
        sum += __shfl_xor_sync(ALL_LANES, sum, distance);
    if (pair < job.rows && lane_index() % job.team == 0)
        reinterpret_cast<Value*>(job.result)[pair] = Value(sum);
}
