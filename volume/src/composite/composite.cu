// Compositing. A team of TEAM lanes owns a ray, and each takes a run of EACH samples at a time. The
// light that reaches a run is a product over the lanes before it.
//
// The gradient for an alpha is the light that reaches it, times how much more its sample is worth
// than all behind it. That is summed from the back, and so divides by no `1 - alpha`.

struct Sample {
    // `rest` is 1 - alpha, with all its digits. `slope` is the rise of alpha with the given value.
    f32 alpha = 0, rest = 1, slope = 0;

    Sample() = default;
    __device__ Sample(const Job& job, f32 value, f32 length) {
        const f32 depth = length == 0 ? 0 : value * length;
        rest = __expf(-depth), slope = rest * length;
        // Where `1 - rest` would lose digits, six terms of its series lose none.
        f32 series = 1;
#pragma unroll
        for (u32 term = 6; term > 1; --term) series = 1 - depth * (1.0f / term) * series;
        alpha = fabsf(depth) < 0.25f ? depth * series : 1 - rest;
        if (!job.lengths) alpha = value, rest = 1 - value, slope = 1;
    }

    __device__ Sample(const Job& job, u64 at)
        : Sample(job, job.values[at], job.lengths ? job.lengths[at] : 0) {}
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

    // Called by the whole warp, as the next is.
    __device__ f32 sum(f32 term) const {
#pragma unroll
        for (u32 distance = 1; distance < TEAM; distance *= 2)
            term += __shfl_xor_sync(ALL_LANES, term, distance);
        return term;
    }

    // Calls `visit(at, sample, reached, read(at))` up to the early stop, and returns where that is.
    // All loads of a run are under way together.
    template <class Read, class Visit>
    __device__ u64 for_each(const Job& job, Read read, Visit visit) const {
        f32 light = 1;
        u64 stop = end;
        for (u64 first = start; __any_sync(ALL_LANES, first < stop); first += TEAM * EACH) {
            const u64 own = first + lane * EACH;
            i32 len = own < stop ? min(stop - own, u64(EACH)) : 0;
            f32 values[EACH] = {}, lengths[EACH] = {};
            decltype(read(own)) extras[EACH] = {};
#pragma unroll
            for (i32 i = 0; i < EACH; ++i) {
                if (i < len) values[i] = __ldg(job.values + own + i), extras[i] = read(own + i);
                if (i < len && job.lengths) lengths[i] = __ldg(job.lengths + own + i);
            }
            Sample samples[EACH];
            f32 through = 1, reached[EACH];
#pragma unroll
            for (u32 i = 0; i < EACH; ++i)
                samples[i] = {job, values[i], lengths[i]}, through *= samples[i].rest;
#pragma unroll
            for (u32 distance = 1; distance < TEAM; distance *= 2) {
                const f32 before = __shfl_up_sync(ALL_LANES, through, distance, TEAM);
                if (lane >= distance) through *= before;
            }
            const f32 before = __shfl_up_sync(ALL_LANES, through, 1, TEAM);
            reached[0] = lane > 0 ? light * before : light;
#pragma unroll
            for (u32 i = 1; i < EACH; ++i) reached[i] = reached[i - 1] * samples[i - 1].rest;
            light *= __shfl_sync(ALL_LANES, through, TEAM - 1, TEAM);

            if (job.early_stop > 0) {
                u32 lit = EACH;
#pragma unroll
                for (u32 i = EACH; i-- > 0;) lit = reached[i] < job.early_stop ? i : lit;
                const u32 dark = __ballot_sync(ALL_LANES, lit < EACH) & lanes,
                          last = __shfl_sync(ALL_LANES, lane * EACH + lit, __ffs(dark) - 1);
                if (dark) stop = min(first + last, stop), len = min(len, i32(last - lane * EACH));
            }
#pragma unroll
            for (i32 i = 0; i < EACH; ++i) {
                if (i < len) visit(own + i, samples[i], reached[i], extras[i]);
            }
        }
        return stop;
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
    const bool writes = team.lane == 0 && team.ray < job.rays;
    u64 stop = team.end;
    for (u64 channel = 0; channel < max(job.channels, 1ull); channel += AT_ONCE) {
        // The last is for `t`.
        using Row = Array<f32, AT_ONCE + 1>;
        Row sums = {};
        f32 of_weights = 0;
        bool is_wrong = false;
        const u32 len = min(job.channels - channel, u64(AT_ONCE));
        const auto read = [&](u64 at) {
            Row row;
#pragma unroll
            for (u32 i = 0; i < AT_ONCE; ++i)
                row[i] = i < len ? __ldg(job.features + at * job.channels + channel + i) : 0;
            row[AT_ONCE] = __ldg(job.t + at);
            return row;
        };
        const auto add = [&](u64 at, const Sample& sample, f32 reached, const Row& row) {
            const f32 weight = sample.alpha * reached;
#pragma unroll
            for (u32 i = 0; i <= AT_ONCE; ++i) sums[i] += weight * row[i];
            of_weights += weight, is_wrong |= sample.alpha < 0 || sample.alpha > 1;
            if (weights && channel == 0) weights[at] = weight;
        };
        stop = team.for_each(job, read, add);
        if (is_wrong) raise(alarm);
#pragma unroll
        for (u32 i = 0; i < AT_ONCE; ++i) {
            if (i >= len) break;
            const f32 sum = team.sum(sums[i]);
            if (writes) features[team.ray * job.channels + channel + i] = sum;
        }
        if (channel > 0) continue;
        const f32 of_t = team.sum(sums[AT_ONCE]);
        of_weights = team.sum(of_weights);
        if (writes) depth[team.ray] = of_t, opacity[team.ray] = of_weights;
    }
    if (weights) team.clear(job, weights, 1, stop);
}

KERNEL find_gradients(__grid_constant__ const Job job, Pulls pulls, f32* for_values,
                      f32* for_features) {
    const Team team(job);
    // The light of each sample waits where its gradient will go.
    const u64 stop = team.for_each(
        job, [](u64) { return 0; },
        [&](u64 at, const Sample&, f32 reached, i32) { for_values[at] = reached; });
    __syncwarp();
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
