// The frame of a result that the host has laid out.

KERNEL write_frame(__grid_constant__ const Frame frame) { write_part(frame, blockIdx.x); }
