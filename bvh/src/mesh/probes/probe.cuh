// The point or the ray whose turn it is in this thread.

struct Probe {
    u32 row, member, root;
    float3 point, direction = {};
    bool is_good;

    __device__ explicit Probe(const Probing& probing, u32 turn = thread_index()) {
        row = probing.order ? probing.order[turn] : turn;
        member = member_holding(probing.members, row);
        root = root_of(probing.mesh, member);
        point = load_row(probing.points, row);
        if (probing.directions) direction = load_row(probing.directions, row);
        is_good = is_within(point, REACH) && is_within(direction, F32_MAX);
        if (!is_good) raise(probing.alarm);
    }
};
