// One triangle, in voxel coordinates. The twin of triangle.rs.
//
// Everything that depends on where a triangle or a leaf is, or on how large the triangle is, is
// worked out in f64. Only steps within a leaf are f32, so distances keep their precision anywhere.

using Vector = Array<f64, 3>;

constexpr f64 SQRT_3 = 1.7320508075688772;

__device__ Vector minus(Vector a, Vector b) { return {a[0] - b[0], a[1] - b[1], a[2] - b[2]}; }
__device__ Vector scaled(Vector a, f64 by) { return {a[0] * by, a[1] * by, a[2] * by}; }
__device__ f64 dot(Vector a, Vector b) { return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]; }
__device__ Vector cross(Vector a, Vector b) {
    return {a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]};
}

__device__ Vector unit_or(Vector vector, Vector otherwise) {
    const f64 squared = dot(vector, vector);
    return squared > 1e-200 ? scaled(vector, rsqrt(squared)) : otherwise;
}

// Indexing by a variable would move the array out of registers.
template <class T>
__device__ T pick(const Array<T, 3>& items, u32 index) {
    return index == 0 ? items[0] : index == 1 ? items[1] : items[2];
}

// Where a point is: above the plane, and for each edge before its start, past its end, and to its
// left.
struct Bearing {
    f32 height;
    f32 before[3], past[3], left[3];

    __device__ f32 squared_distance() const {
        f32 nearest, least_left;
#pragma unroll
        for (u32 i = 0; i < 3; ++i) {
            const f32 beyond = fmaxf(fmaxf(before[i], past[i]), 0);
            const f32 squared = beyond * beyond + left[i] * left[i];
            // A point on the line of a segment is to the left of all three edges.
            least_left = i == 0 ? fminf(left[i], -beyond) : fminf(least_left, left[i]);
            nearest = i == 0 ? squared : fminf(nearest, squared);
        }
        return height * height + (least_left >= 0 ? 0 : nearest);
    }
};

// How a bearing changes from voxel to voxel along one axis.
struct alignas(16) Slope {
    f32 height, along[3], left[3];

    __device__ Bearing moved(const Bearing& from, f32 by) const {
        Bearing to = {from.height + height * by};
#pragma unroll
        for (u32 i = 0; i < 3; ++i) {
            to.before[i] = from.before[i] - along[i] * by;
            to.past[i] = from.past[i] + along[i] * by;
            to.left[i] = from.left[i] + left[i] * by;
        }
        return to;
    }
};

struct Edge {
    f64 start[2], direction[2], length;
};

// It has an orthonormal frame with the longest edge along x and the third corner at y >= 0. Every
// triangle has one, so a segment or a point needs no case of its own.
struct Triangle {
    Vector corners[3], frame[3];
    Edge edges[3];
    // The voxels in its box, widened by the reach.
    IndexBox voxels;
    // Strips lie across the first, which is the longer of the two that the triangle faces least.
    u32 axes[3];

    // False if the band leaves the range of coordinates. `reach` is the band, with the margin.
    __device__ bool set(const Array<Vector, 3>& given, f64 reach) {
        Vector extent;
        bool in_range = true;
#pragma unroll
        for (u32 i = 0; i < 3; ++i) {
            const f64 low = fmin(fmin(given[0][i], given[1][i]), given[2][i]);
            const f64 high = fmax(fmax(given[0][i], given[1][i]), given[2][i]);
            const f64 first = ceil(low - reach), last = floor(high + reach);
            in_range &= first >= I32_MIN && last <= I32_MAX;
            voxels.min[i] = first, voxels.max[i] = last, extent[i] = high - low;
        }

        const auto squared_length = [&](u32 from, u32 to) {
            return dot(minus(given[to], given[from]), minus(given[to], given[from]));
        };
        const u32 longest =
            largest({squared_length(0, 1), squared_length(1, 2), squared_length(2, 0)});
        const Vector a = pick(given, longest), b = pick(given, (longest + 1) % 3),
                     c = pick(given, (longest + 2) % 3);
        corners[0] = a, corners[1] = b, corners[2] = c;

        // Rounding leaves a sliver's normal askew, which the second product undoes.
        const Vector base = minus(b, a), side = minus(c, a), x = unit_or(base, {1, 0, 0});
        Vector y = cross(unit_or(cross(x, side), x), x);
        if (dot(y, y) <= 0.25) y = cross(fabs(x[0]) < 0.7 ? Vector{1, 0, 0} : Vector{0, 1, 0}, x);
        y = unit_or(y, y);
        const Vector z = cross(x, y);
        frame[0] = x, frame[1] = y, frame[2] = z;

        const f64 length = dot(base, x), tip_x = dot(side, x), tip_y = fmax(dot(side, y), 0.0);
        edges[0] = {{0, 0}, {1, 0}, length};
        edges[1] = edge_from(length, 0, {tip_x - length, tip_y, 0});
        edges[2] = edge_from(tip_x, tip_y, {-tip_x, -tip_y, 0});

        const u32 facing = largest({fabs(z[0]), fabs(z[1]), fabs(z[2])});
        const u32 next = (facing + 1) % 3, last = (facing + 2) % 3;
        const bool in_order = pick(extent, next) >= pick(extent, last);
        axes[0] = in_order ? next : last, axes[1] = in_order ? last : next, axes[2] = facing;
        return in_range;
    }

    static __device__ u32 largest(Vector values) {
        const u32 best = values[1] > values[0];
        return values[2] > pick(values, best) ? 2 : best;
    }

    // One of no length points backwards, so that a point has no inside.
    static __device__ Edge edge_from(f64 x, f64 y, Vector step) {
        const Vector direction = unit_or(step, {-1, 0, 0});
        return {{x, y}, {direction[0], direction[1]}, dot(step, direction)};
    }

    __device__ f64 area() const { return edges[0].length * edges[2].start[1] / 2; }

    __device__ Slope slope(u32 axis) const {
        const f64 x = frame[0][axis], y = frame[1][axis];
        Slope slope = {f32(frame[2][axis])};
#pragma unroll
        for (u32 i = 0; i < 3; ++i) {
            const auto& direction = edges[i].direction;
            slope.along[i] = x * direction[0] + y * direction[1];
            slope.left[i] = y * direction[0] - x * direction[1];
        }
        return slope;
    }

    // Of a leaf's first voxel.
    __device__ Bearing bearing(Coord leaf) const {
        const Vector offset = minus({8.0 * leaf[0], 8.0 * leaf[1], 8.0 * leaf[2]}, corners[0]);
        const f64 x = dot(frame[0], offset), y = dot(frame[1], offset);
        Bearing bearing = {f32(dot(frame[2], offset))};
#pragma unroll
        for (u32 i = 0; i < 3; ++i) {
            const auto& [start, direction, length] = edges[i];
            const f64 along = (x - start[0]) * direction[0] + (y - start[1]) * direction[1];
            bearing.before[i] = -along;
            bearing.past[i] = along - length;
            bearing.left[i] = (y - start[1]) * direction[0] - (x - start[0]) * direction[1];
        }
        return bearing;
    }

    struct Run {
        i32 first, last;

        __device__ u32 len() const { return max(last - first + 1, 0); }
    };

    __device__ Run leaves_between(u32 axis, f64 low, f64 high) const {
        return {max(pick(voxels.min, axis), i32(ceil(low))) >> LEAF_LOG2,
                min(pick(voxels.max, axis), i32(floor(high))) >> LEAF_LOG2};
    }

    __device__ Run leaves_along(u32 axis) const {
        return {pick(voxels.min, axis) >> LEAF_LOG2, pick(voxels.max, axis) >> LEAF_LOG2};
    }

    // Even a triangle with no voxel near it has one.
    __device__ u32 slices() const { return max(leaves_along(axes[0]).len(), 1); }

    // A large triangle's slices are cut into several strips, or a few warps would do all its work.
    __device__ u64 strips() const {
        constexpr f64 AREA_OF_STRIP = 16 * 64, MOST_OF_SLICE = 1024;
        return slices() * u64(fmin(1 + area() / (AREA_OF_STRIP * slices()), MOST_OF_SLICE));
    }

    static __device__ f64 centre(i32 leaf) { return 8.0 * leaf + LEAF_HALF_WIDTH; }

    // The columns of leaves in a strip: those near a corner within it, or near where an edge
    // crosses one of its walls.
    __device__ Run columns(i32 strip, f64 reach) const {
        const u32 u = axes[0], v = axes[1];
        const f64 radius = LEAF_HALF_WIDTH + reach;
        f64 low = I32_MAX, high = I32_MIN;
        const auto include = [&](f64 at) { low = fmin(low, at), high = fmax(high, at); };
#pragma unroll 1
        for (u32 corner = 0; corner < 3; ++corner) {
            const Vector &from = corners[corner], &to = corners[(corner + 1) % 3];
            if (fabs(from[u] - centre(strip)) <= radius) include(from[v]);
            for (i32 side = -1; side <= 1; side += 2) {
                const f64 wall = centre(strip) + side * radius;
                if ((from[u] < wall) != (to[u] < wall))
                    include(from[v] + (wall - from[u]) / (to[u] - from[u]) * (to[v] - from[v]));
            }
        }
        return low <= high ? leaves_between(v, low - reach, high + reach) : Run{0, -1};
    }

    // How far from the plane, along the third axis, a column can have a voxel in the band.
    __device__ f64 depth(f64 reach) const {
        const Vector& normal = frame[2];
        return (reach + LEAF_HALF_WIDTH * (fabs(normal[axes[0]]) + fabs(normal[axes[1]]))) /
               fabs(normal[axes[2]]);
    }

    __device__ Run layers(i32 strip, i32 column, f64 depth) const {
        const auto [u, v, w] = axes;
        const Vector &normal = frame[2], &origin = corners[0];
        const f64 rise =
            normal[u] * (centre(strip) - origin[u]) + normal[v] * (centre(column) - origin[v]);
        const f64 on_plane = origin[w] - rise / normal[w];
        return leaves_between(w, on_plane - depth, on_plane + depth);
    }

    __device__ Coord leaf_at(i32 strip, i32 column, i32 layer) const {
        const auto along = [&](u32 axis) {
            return axis == axes[0] ? strip : axis == axes[1] ? column : layer;
        };
        return {along(0), along(1), along(2)};
    }
};
