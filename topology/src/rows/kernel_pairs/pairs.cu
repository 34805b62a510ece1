// The pairs of rows for each tap of a convolution: count each warp's, and then write them.
// `visit_share` comes from the file that says what a warp owns.

KERNEL count_pairs(__grid_constant__ const Windows windows, u64* counts) {
    if (thread_index() == 0) counts[u64(windows.taps) * windows.warps] = 0;
    visit_share<false>(windows, counts, nullptr, nullptr);
}

KERNEL report_taps(Windows windows, const u64* starts, u64* report) {
    if (thread_index() <= windows.taps)
        report[thread_index()] = starts[thread_index() * windows.warps];
}

KERNEL write_pairs(__grid_constant__ const Windows windows, u64* starts, i32* sources,
                   i32* targets) {
    visit_share<true>(windows, starts, sources, targets);
}
