// A plane with its bits joined in pairs along y and z.

// Into the low 4 bits of each of 4 bytes.
__device__ u32 halved(u64 plane) {
    const u32 low = plane, high = plane >> 32;
    u32 rows = __byte_perm(low, high, 0x6420) | __byte_perm(low, high, 0x7531);
    rows = (rows | rows >> 1) & 0x55555555;
    rows = (rows | rows >> 1) & 0x33333333;
    return (rows | rows >> 2) & 0x0f0f0f0f;
}
