// A key that puts probes near each other in order. A thread owns a probe.

KERNEL key_probes(__grid_constant__ const Probing probing, u32 morton_bits, u32* keys, u32* rows) {
    // The mesh's cube takes this share of each axis, and all space beyond it is squeezed into the
    // rest.
    constexpr f32 INSIDE = 0.75;
    constexpr u32 AXIS_BITS = MORTON_BITS / DIMENSIONS;
    if (thread_index() >= probing.rows) return;
    const Probe probe(probing);
    const Bounds& whole = probing.mesh.bounds[probe.root];
    const Array<f32, 3> place =
        array((probe.point - xyz(whole.centre)) * (1 / most(xyz(whole.half))));
    u32 morton = 0;
#pragma unroll
    for (u32 axis = 0; axis < DIMENSIONS; ++axis) {
        const f32 reach = fabsf(place[axis]),
                  out = reach < 1 ? INSIDE * reach : 1 - (1 - INSIDE) / reach;
        const u32 cell =
            __saturatef((1 + copysignf(out, place[axis])) / 2) * ((1 << AXIS_BITS) - 0.5f);
#pragma unroll
        for (u32 bit = 0; bit < AXIS_BITS; ++bit)
            morton |= (cell >> bit & 1) << (DIMENSIONS * bit + axis);
    }
    keys[probe.row] = probe.member << morton_bits | morton >> (MORTON_BITS - morton_bits);
    rows[probe.row] = probe.row;
}
