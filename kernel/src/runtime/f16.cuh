// IEEE half precision. It is for storage: convert it to f32 to compute.
struct f16 {
    u16 bits;

    f16() = default;
    __device__ explicit f16(f32 value) { asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value)); }

    __device__ operator f32() const {
        f32 value;
        asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
        return value;
    }
};
