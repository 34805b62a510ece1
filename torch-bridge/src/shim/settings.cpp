// Torch's settings: for gradients, for the precision of products, and for determinism.

#include <ATen/Context.h>
#include <ATen/autocast_mode.h>
#include <c10/core/GradMode.h>

#include "guard.h"

using namespace cuscratch;

// The same as in autocast.rs. Each array is for the CPU, and then for CUDA.
struct Autocast {
    bool is_on[2];
    int8_t scalar_types[2];
    bool caches;
};

extern "C" {

bool cuscratch_torch_records_gradients() noexcept { return c10::GradMode::is_enabled(); }

Status cuscratch_torch_autocast(Autocast* state) noexcept {
    return guarded([&] {
        for (const bool on_gpu : {false, true}) {
            const c10::DeviceType device = on_gpu ? c10::kCUDA : c10::kCPU;
            state->is_on[on_gpu] = at::autocast::is_autocast_enabled(device);
            state->scalar_types[on_gpu] = int8_t(at::autocast::get_autocast_dtype(device));
        }
        state->caches = at::autocast::is_autocast_cache_enabled();
    });
}

Status cuscratch_torch_set_autocast(const Autocast* state) noexcept {
    return guarded([&] {
        for (const bool on_gpu : {false, true}) {
            const c10::DeviceType device = on_gpu ? c10::kCUDA : c10::kCPU;
            at::autocast::set_autocast_enabled(device, state->is_on[on_gpu]);
            at::autocast::set_autocast_dtype(device, c10::ScalarType(state->scalar_types[on_gpu]));
        }
        at::autocast::set_autocast_cache_enabled(state->caches);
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
