// One step of the moving least squares material point method (Hu et al., 2018), for water in the
// unit cube. A voxel's centre is a node, and every particle has a mass of 1.

using Vec3 = Array<f32, 3>;

// Calls `visit(row, weight, offset)` for the 27 nodes around a position, with the weights of
// quadratic B-splines, and the way from the position to the node.
template <class Visit>
__device__ void for_each_node(const GridView& grid, const Water& water, Vec3 position,
                              Visit visit) {
    const topology::Vector index =
        topology::to_index(grid, 0, {position[0], position[1], position[2]});
    const topology::Ijk nearest = topology::voxel_of(index);
    for (i32 tap = 0; tap < 27; ++tap) {
        const topology::Ijk node = {nearest[0] + tap / 9 - 1, nearest[1] + tap / 3 % 3 - 1,
                                    nearest[2] + tap % 3 - 1};
        Vec3 offset;
        f32 weight = 1;
        for (u32 i = 0; i < 3; ++i) {
            const f32 cells = node[i] - index[i], rest = 1.5f - fabsf(cells);
            weight *= node[i] == nearest[i] ? 0.75f - cells * cells : 0.5f * rest * rest;
            offset[i] = cells * water.cell;
        }
        const i64 row = topology::row_of(grid, 0, node);
        if (row >= 0) visit(row, weight, offset);
    }
}

// The inverse of those weights' second moment.
__device__ f32 inverse_inertia(const Water& water) { return 4 / (water.cell * water.cell); }

// A thread owns a particle, and gives the nodes its mass, its momentum and the push of its
// pressure.
KERNEL scatter(GridView grid, Water water, const Vec3* positions, const Particle* particles,
               Node* nodes) {
    if (thread_index() >= water.particles) return;
    const Particle particle = particles[thread_index()];
    const f32 push =
        water.time_step * inverse_inertia(water) * water.stiffness * particle.compression;
    for_each_node(grid, water, positions[thread_index()], [&](i64 row, f32 weight, Vec3 offset) {
        atomicAdd(&nodes[row].mass, weight);
        for (u32 i = 0; i < 3; ++i) {
            f32 momentum = particle.velocity[i] + push * offset[i];
            for (u32 j = 0; j < 3; ++j) momentum += particle.slopes[i][j] * offset[j];
            atomicAdd(&nodes[row].motion[i], weight * momentum);
        }
    });
}

// A thread owns a node, turns its momentum into a velocity, and applies gravity and the walls.
KERNEL accelerate(GridView grid, BlockView blocks, Water water, Node* nodes, f64* total_mass) {
    const u64 row = thread_index();
    const f32 mass = row < topology::row_count(grid) ? nodes[row].mass : 0;
    const f64 mass_of_warp = warp_sum(f64(mass));
    if (lane_index() == 0) atomicAdd(total_mass, mass_of_warp);
    if (mass == 0) return;

    const topology::Ijk ijk = vbm::decode(blocks, row).ijk();
    const topology::Vector at =
        topology::to_world(grid, 0, {f64(ijk[0]), f64(ijk[1]), f64(ijk[2])});
    for (u32 i = 0; i < 3; ++i) {
        const f32 velocity = nodes[row].motion[i] / mass + water.time_step * water.gravity[i];
        const bool is_blocked = velocity < 0 ? at[i] < 0 : at[i] > 1;
        nodes[row].motion[i] = is_blocked ? 0 : velocity;
    }
}

// A thread owns a particle, takes its velocity from the nodes, and moves it.
KERNEL gather(GridView grid, Water water, const Node* nodes, const Vec3* positions,
              const Particle* particles, Vec3* moved, Particle* nexts) {
    if (thread_index() >= water.particles) return;
    Vec3 position = positions[thread_index()];
    Particle next = {};
    for_each_node(grid, water, position, [&](i64 row, f32 weight, Vec3 offset) {
        for (u32 i = 0; i < 3; ++i) {
            const f32 share = weight * nodes[row].motion[i];
            next.velocity[i] += share;
            for (u32 j = 0; j < 3; ++j)
                next.slopes[i][j] += inverse_inertia(water) * share * offset[j];
        }
    });
    // Water parts rather than stretch.
    const f32 divergence = next.slopes[0][0] + next.slopes[1][1] + next.slopes[2][2];
    const f32 volume =
        (1 - particles[thread_index()].compression) * (1 + water.time_step * divergence);
    next.compression = max(1 - volume, 0.0f);

    nexts[thread_index()] = next;
    for (u32 i = 0; i < 3; ++i) position[i] += water.time_step * next.velocity[i];
    moved[thread_index()] = position;
}
