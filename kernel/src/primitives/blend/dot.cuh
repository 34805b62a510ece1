// A blend's gradient for one weight: a row of features along a row of upstream gradients. It sums
// in f64, since what is made of several such sums may be far smaller than each.
inline __device__ f64 dot_rows(const f32* a, const f32* b, u64 channels) {
    f64 sum = 0;
    if (channels % 4 != 0 || (u64(a) | u64(b)) % 16 != 0) {
        for (u64 c = 0; c < channels; ++c) sum += f64(a[c]) * b[c];
        return sum;
    }
#pragma unroll 4
    for (u64 c = 0; c < channels; c += 4) {
        const float4 x = __ldg(reinterpret_cast<const float4*>(a + c)),
                     y = __ldg(reinterpret_cast<const float4*>(b + c));
        sum += f64(x.x) * y.x + f64(x.y) * y.y + f64(x.z) * y.z + f64(x.w) * y.w;
    }
    return sum;
}
