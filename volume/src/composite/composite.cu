// Compositing. A team of TEAM lanes owns a ray, and takes as many samples at a time. The light that
// reaches each is a product over the lanes before it.
//
// The gradient for an alpha is the light that reaches it, times how much more its sample is worth
// than all behind it. That is summed from the back, and so divides by no `1 - alpha`.

// The channels that are summed in one pass over a ray.
constexpr u32 AT_ONCE = 4;

struct Sample {
    // `rest` is 1 - alpha, with all its digits. `slope` is the rise of alpha with the given value.
    f32 alpha = 0, rest = 1, slope = 0;

    Sample() = default;
    __device__ Sample(const Job& job, u64 at) {
        const f32 value = job.values[at], length = job.lengths ? job.lengths[at] : 0;
        if (!job.lengths) {
            alpha = value, rest = 1 - value, slope = 1;
        } else if (length != 0) {
            alpha = -expm1f(-value * length), rest = expf(-value * length), slope = rest * length;
        }
    }
};

struct Team {
    const u64 ray = thread_index() / TEAM;
    const u32 lane = lane_index() % TEAM, lanes = ALL_LANES >> (WARP - TEAM)
                                                                   << (lane_index() - lane);
    u64 start, end;

    // The offsets are the caller's, so they are held to the samples.
    __device__ explicit Team(const Job& job)
        : start(offset_of(job, ray)), end(max(offset_of(job, ray + 1), start)) {}

    static __device__ u64 offset_of(const Job& job, u64 ray) {
        return min(u64(job.offsets[min(ray, job.rays)]), job.samples);
    }

    __device__ f32 sum(f32 term) const {
#pragma unroll
        for (u32 distance = 1; distance < TEAM; distance *= 2)
            term += __shfl_xor_sync(lanes, term, distance);
        return term;
    }

    // Calls `visit(at, sample, reached)` up to the early stop, and returns where that is. Before
    // each, `read(at)` may start the loads that it needs, so that all are under way together.
    template <class Read, class Visit>
    __device__ u64 for_each(const Job& job, Read read, Visit visit) const {
        f32 light = 1;
        for (u64 first = start; first < end; first += TEAM) {
            const u64 at = first + lane;
            if (at < end) read(at);
            const Sample sample = at < end ? Sample(job, at) : Sample();
            f32 through = sample.rest;
#pragma unroll
            for (u32 distance = 1; distance < TEAM; distance *= 2) {
                const f32 before = __shfl_up_sync(lanes, through, distance, TEAM);
                if (lane >= distance) through *= before;
            }
            const f32 before = __shfl_up_sync(lanes, through, 1, TEAM),
                      reached = lane > 0 ? light * before : light;
            const u32 stopped =
                job.early_stop > 0 ? __ballot_sync(lanes, reached < job.early_stop) : 0;
            const u64 stop = stopped ? min(first + (__ffs(stopped) - 1) % TEAM, end) : end;
            if (at < stop) visit(at, sample, reached);
            if (stopped) return stop;
            light *= __shfl_sync(lanes, through, TEAM - 1, TEAM);
        }
        return end;
    }

    // Zeros the rows of the samples from `stop` on. All threads share those that belong to no ray.
    __device__ void clear(const Job& job, f32* rows, u64 width, u64 stop) const {
        for (u64 at = stop * width + lane; at < end * width; at += TEAM) rows[at] = 0;
        for (u64 at = offset_of(job, job.rays) * width + thread_index(); at < job.samples * width;
             at += thread_count())
            rows[at] = 0;
    }
};

// `weights` may be null. There is a team for the last offset too.
KERNEL composite_rays(__grid_constant__ const Job job, f32* features, f32* depth, f32* opacity,
                      f32* weights, u32* alarm) {
    const Team team(job);
    if (team.ray <= job.rays) {
        const i64 own = job.offsets[team.ray];
        if (team.ray == 0 ? own != 0 : own < job.offsets[team.ray - 1] || own > i64(job.samples))
            raise(alarm);
    }
    u64 stop = team.end;
    for (u64 channel = 0; team.ray < job.rays && channel < max(job.channels, 1ull);
         channel += AT_ONCE) {
        f32 sums[AT_ONCE] = {}, of_t = 0, of_weights = 0, given[AT_ONCE] = {}, t = 0;
        const u32 len = min(job.channels - channel, u64(AT_ONCE));
        const auto read = [&](u64 at) {
            const f32* row = job.features + at * job.channels + channel;
#pragma unroll
            for (u32 i = 0; i < AT_ONCE; ++i) given[i] = i < len ? __ldg(row + i) : 0;
            t = __ldg(job.t + at);
        };
        stop = team.for_each(job, read, [&](u64 at, const Sample& sample, f32 reached) {
            const f32 weight = sample.alpha * reached;
#pragma unroll
            for (u32 i = 0; i < AT_ONCE; ++i) sums[i] += weight * given[i];
            if (channel > 0) return;
            if (sample.alpha < 0 || sample.alpha > 1) raise(alarm);
            of_t += weight * t, of_weights += weight;
            if (weights) weights[at] = weight;
        });
#pragma unroll
        for (u32 i = 0; i < AT_ONCE; ++i) {
            if (i >= len) break;
            const f32 sum = team.sum(sums[i]);
            if (team.lane == 0) features[team.ray * job.channels + channel + i] = sum;
        }
        if (channel > 0) continue;
        of_t = team.sum(of_t), of_weights = team.sum(of_weights);
        if (team.lane == 0) depth[team.ray] = of_t, opacity[team.ray] = of_weights;
    }
    if (weights) team.clear(job, weights, 1, stop);
}

KERNEL find_gradients(__grid_constant__ const Job job, Pulls pulls, f32* for_values,
                      f32* for_features) {
    const Team team(job);
    // Each lane leaves the light of its samples where their gradients will go.
    const u64 stop = team.for_each(
        job, [](u64) {}, [&](u64 at, const Sample&, f32 reached) { for_values[at] = reached; });
    team.clear(job, for_values, 1, stop);
    team.clear(job, for_features, job.channels, stop);
    if (team.start == stop) return;

    const f32 for_depth = pulls.depth ? pulls.depth[team.ray] : 0,
              for_opacity = pulls.opacity ? pulls.opacity[team.ray] : 0;
    // What the samples behind are worth, if all the light reaches them.
    f32 behind = 0;
    for (u64 round = (stop - team.start + TEAM - 1) / TEAM; round-- > 0;) {
        const u64 at = team.start + round * TEAM + team.lane;
        Sample sample;
        f32 worth = 0, reached = 0;
        if (at < stop) {
            sample = {job, at}, reached = for_values[at];
            worth = for_opacity + (pulls.depth ? for_depth * job.t[at] : 0) +
                    (pulls.weights ? pulls.weights[at] : 0);
            for (u64 channel = 0; channel < job.channels; ++channel) {
                const f32 pull =
                    pulls.features ? __ldg(pulls.features + team.ray * job.channels + channel) : 0;
                if (pulls.features)
                    worth += pull * __ldg(job.features + at * job.channels + channel);
                for_features[at * job.channels + channel] = sample.alpha * reached * pull;
            }
        }
        // The samples from this lane's on make `own + through * behind` of what lies behind the
        // round.
        f32 own = sample.alpha * worth, through = sample.rest;
#pragma unroll
        for (u32 distance = 1; distance < TEAM; distance *= 2) {
            const f32 their_own = __shfl_down_sync(team.lanes, own, distance, TEAM);
            const f32 their_through = __shfl_down_sync(team.lanes, through, distance, TEAM);
            if (team.lane + distance < TEAM) own += through * their_own, through *= their_through;
        }
        const f32 from_here = own + through * behind,
                  from_next = __shfl_down_sync(team.lanes, from_here, 1, TEAM);
        if (at < stop)
            for_values[at] =
                reached * (worth - (team.lane + 1 < TEAM ? from_next : behind)) * sample.slope;
        behind = __shfl_sync(team.lanes, from_here, 0, TEAM);
    }
}
