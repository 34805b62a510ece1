// Where a tap lies.

__device__ bool fits(i64 x, i64 y, i64 z) { return i32(x) == x && i32(y) == y && i32(z) == z; }

// From the first tap, in voxels.
__device__ uint3 tap_at(const Windows& all, u32 tap) {
    const u32 ny = all.kernel[1], nz = all.kernel[2];
    return {tap / nz / ny * all.dilation[0], tap / nz % ny * all.dilation[1],
            tap % nz * all.dilation[2]};
}
