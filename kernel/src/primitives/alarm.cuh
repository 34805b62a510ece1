// `alarm` is host memory, or null if values are not checked. One lane of a warp writes it.
inline __device__ void raise(u32* alarm) {
    if (alarm && lane_index() == __ffs(__activemask()) - 1) *alarm = 1;
}
