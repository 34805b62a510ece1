// Reading a norm's parameters for one channel.

// Over the rows: the mean, and one over the deviation.
struct Moments {
    f64 mean, inverse_deviation;
};

inline __device__ f64 parameter_at(const u8* array, u32 channel) {
    return reinterpret_cast<const Weight*>(array)[channel];
}

inline __device__ Moments given_moments(const NormParameters& norm, u32 channel) {
    return {parameter_at(norm.given[0], channel),
            rsqrt(parameter_at(norm.given[1], channel) + norm.epsilon)};
}

inline __device__ f64 norm_weight(const NormParameters& norm, u32 channel) {
    return norm.affine[0] ? parameter_at(norm.affine[0], channel) : 1;
}

inline __device__ f64 norm_bias(const NormParameters& norm, u32 channel) {
    return norm.affine[1] ? parameter_at(norm.affine[1], channel) : 0;
}
