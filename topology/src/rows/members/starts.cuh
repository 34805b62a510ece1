// Where each member's rows start, whether the host knows that or only a batch does.

// `member` may be one past the last.
inline __device__ u64 start_of(const MemberStarts& starts, u32 member) {
    if (!starts.firsts) return first_row<u64>(starts.uploaded, member);
    if (member == 0) return 0;
    const u64 before = u64(member - 1) * starts.step;
    return starts.firsts[before] + starts.counts[before];
}

// The row must have one.
inline __device__ u32 member_of(const MemberStarts& starts, u64 row) {
    if (!starts.firsts) return member_holding(starts.uploaded, row);
    return last_start_at_or_before(
        row, starts.len, [&](u32 member) { return starts.firsts[u64(member) * starts.step]; });
}
