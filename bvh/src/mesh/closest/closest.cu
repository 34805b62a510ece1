// The nearest point of a mesh. A thread owns a query.

KERNEL __launch_bounds__(THREADS, 9)
    find_closest(__grid_constant__ const Probing probing, f32* distances, i64* faces,
                 f32* barycentric, f32* points) {
    if (thread_index() >= probing.rows) return;
    const Probe probe(probing);
    Nearest nearest = {{}, probing.mesh, probe.point};
    if (probe.is_good) descend<true>(probing.mesh, probe.root, nearest);

    const bool is_found = nearest.place != NO_FACE;
    const Facet* facet = probing.mesh.facets + (is_found ? nearest.place : 0);
    const Contact contact =
        is_found ? contact_with<true>(facet, probe.point) : Contact{unbounded()};
    distances[probe.row] = sqrtf(contact.squared);
    faces[probe.row] = is_found ? i64(facet->index) : -1;
    store_row(barycentric, probe.row,
              {is_found ? fmaxf(1 - contact.u - contact.v, 0) : 0, contact.u, contact.v});
    store_row(points, probe.row, contact.point);
}
