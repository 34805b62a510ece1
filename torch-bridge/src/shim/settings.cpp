// Torch's settings: for gradients, for the precision of products, and for determinism.

#include <ATen/Context.h>
#include <ATen/autocast_mode.h>
#include <c10/core/GradMode.h>

#include "guard.h"

using namespace cuscratch;

extern "C" {

bool cuscratch_torch_records_gradients() noexcept { return c10::GradMode::is_enabled(); }

// Leaves `scalar_type` as it is if autocast is off.
Status cuscratch_torch_autocast(bool on_gpu, int8_t* scalar_type) noexcept {
    return guarded([&] {
        const c10::DeviceType device = on_gpu ? c10::kCUDA : c10::kCPU;
        if (at::autocast::is_autocast_enabled(device))
            *scalar_type = static_cast<int8_t>(at::autocast::get_autocast_dtype(device));
    });
}

// `allowTF32CuBLAS` would throw in a program that has used the newer setting.
Status cuscratch_torch_allows_tf32(bool* allows) noexcept {
    return guarded([&] {
        *allows =
            at::globalContext().float32Precision(at::Float32Backend::CUDA, at::Float32Op::MATMUL) ==
            at::Float32Precision::TF32;
    });
}

Status cuscratch_torch_allow_tf32(bool allow) noexcept {
    return guarded([&] { at::globalContext().setAllowTF32CuBLAS(allow); });
}

void cuscratch_torch_determinism(bool* is_on, bool* only_warns) noexcept {
    *is_on = at::globalContext().deterministicAlgorithms();
    *only_warns = at::globalContext().deterministicAlgorithmsWarnOnly();
}

Status cuscratch_torch_set_determinism(bool is_on, bool only_warns) noexcept {
    return guarded([&] { at::globalContext().setDeterministicAlgorithms(is_on, only_warns); });
}

}  // extern "C"
