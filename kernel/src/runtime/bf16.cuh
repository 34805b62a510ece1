// The upper half of an f32. It is for storage: convert it to f32 to compute.
struct bf16 {
    u16 bits;

    bf16() = default;
    __device__ explicit bf16(f32 value) {
#if __CUDA_ARCH__ >= 800
        asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(bits) : "f"(value));
#else
        const u32 wide = __float_as_uint(value);
        bits = isnan(value) ? 0x7fff : (wide + 0x7fff + (wide >> 16 & 1)) >> 16;
#endif
    }

    __device__ operator f32() const { return __uint_as_float(u32(bits) << 16); }
};
