// Finding the edges whose faces do not cancel, with no sort and no probing. Each face adds a
// number, hashed from an edge's ends, to two tallies, or subtracts it if it runs the other way.
// Both tallies of an edge on the rim are then not zero. So, rarely, are those of another, which
// only costs time.

inline __device__ u64 scrambled(u64 bits) {
    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
    bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
    return bits ^ bits >> 31;
}

struct EdgeTally {
    u32 places[2], amount;

    __device__ EdgeTally(u32 member, float3 from, float3 to, u32 tallies) {
        const auto hash = [&](float3 at) {
            const auto bits = [](f32 value) -> u64 {
                return value == 0 ? 0 : __float_as_uint(value);
            };
            return scrambled(scrambled(bits(at.x) << 32 | bits(at.y)) +
                             (bits(at.z) << 32 | member) + 1);
        };
        const u64 a = hash(from), b = hash(to), key = scrambled(a + b);
        places[0] = __umulhi(key, tallies), places[1] = __umulhi(key >> 32, tallies);
        amount = u32(scrambled(key) | 1) * (i32(a < b) - i32(a > b));
    }
};
