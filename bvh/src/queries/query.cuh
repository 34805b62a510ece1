// The query whose turn it is.

struct Query {
    Vector3 position = {};
    u32 row = 0, member = 0, excluded = NO_INDEX;
    // Whether it gets neighbours.
    bool is_asked = false;

    // Past the last turn, it is not asked.
    __device__ Query(const Asking& asking, u64 turn) {
        if (turn >= asking.queries.rows) return;
        row = asking.order ? asking.order[turn] : turn;
        member = member_holding(asking.queries.members, row);
        if (asking.packed) {
            const Packed own = asking.packed[turn];
            position = vector(own.position);
            row = first_row(asking.queries.members, member) + own.index;
            if (asking.exclude_self) excluded = own.index;
        } else {
            position = point_at(asking.queries, row);
        }
        if (!is_picked(asking.picked, row)) return;
        is_asked = is_finite(position);
        if (!is_asked) raise(asking.alarm);
    }
};
