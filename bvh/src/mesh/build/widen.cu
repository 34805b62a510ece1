// Gives every node a wide twin, by opening its largest parts. A walk uses only about half of them,
// but so none depends on another.

// Of a step. It is more than the rounding in a ray's times for the sides.
constexpr f32 MARGIN = 1 / 64.f;
// The steps across a node. The other bytes are room for that margin, and for the rounding of the
// origin.
constexpr f32 STEPS = 240;

// A thread owns a node.
KERNEL widen_nodes(DeviceMesh mesh, u32 slots) {
    const u32 node = thread_index();
    if (node >= slots || 2 * node >= root_of(mesh, member_of_slot(mesh, node))) return;
    Bounds parts[4] = {mesh.bounds[2 * node], mesh.bounds[2 * node + 1]};
    const auto side = [&](u32 i, f32 sign) {
        return xyz(parts[i].centre) + xyz(parts[i].half) * sign;
    };
    const Array<f32, 3> low = array(least(side(0, -1), side(1, -1))),
                        high = array(most(side(0, 1), side(1, 1)));
    u32 len = 2;
    for (; len < 4; ++len) {
        f32 largest = -1;
        u32 chosen = 0;
        for (u32 i = 0; i < len; ++i) {
            const f32 area = surface_of(xyz(parts[i].half));
            if (!(parts[i].link & LEAF) && area > largest) largest = area, chosen = i;
        }
        if (largest < 0) break;
        const u32 link = parts[chosen].link;
        parts[chosen] = mesh.bounds[2 * link], parts[len] = mesh.bounds[2 * link + 1];
    }

    // A part that is missing is an empty leaf, in a box that is inside out.
    WideNode wide = {};
#pragma unroll
    for (u32 axis = 0; axis < 3; ++axis) {
        const f32 step = wide.step[axis] = fmaxf((high[axis] - low[axis]) / STEPS, 1e-30f);
        const f32 origin = wide.origin[axis] = __fmaf_rd(-(WIDE_BIAS + 1), step, low[axis]);
#pragma unroll
        for (u32 i = 0; i < 4; ++i) {
            const f32 centre = (parts[i].centre[axis] - origin) / step - WIDE_BIAS,
                      half = parts[i].half[axis] / step + MARGIN;
            wide.low[axis] |= (i < len ? u32(fmaxf(floorf(centre - half), 0)) : 255) << 8 * i;
            wide.high[axis] |= (i < len ? u32(fminf(ceilf(centre + half), 255)) : 0) << 8 * i;
            wide.links[i] = i < len ? parts[i].link : LEAF;
        }
    }
    mesh.wide_nodes[node] = wide;
}
