// Looking at a tensor without the panics of tch, and making one out of a block.

#include <ATen/core/Tensor.h>
#include <ATen/core/TensorBase.h>
#include <c10/core/CPUAllocator.h>
#include <c10/core/Storage.h>
#include <torch/csrc/autograd/variable.h>

#include "guard.h"

using namespace cuscratch;

// The same as in tensor.rs.
struct Facts {
    int64_t version;
    int32_t ordinal;
    int8_t scalar_type;
    bool is_usable;
    bool is_plain;
};

extern "C" {

Status cuscratch_torch_facts(const at::Tensor* tensor, Facts* facts) noexcept {
    return guarded([&] {
        facts->is_usable = tensor->defined() && tensor->layout() == c10::kStrided &&
                           !tensor->is_nested() && !tensor->is_quantized() &&
                           tensor->has_storage() && (tensor->is_cpu() || tensor->is_cuda());
        if (!facts->is_usable) return;
        facts->version = tensor->is_inference() ? 0 : tensor->_version();
        facts->ordinal = tensor->is_cuda() ? tensor->get_device() : -1;
        facts->scalar_type = static_cast<int8_t>(tensor->scalar_type());
        facts->is_plain = tensor->is_contiguous() && !tensor->is_neg() && !tensor->is_conj() &&
                          !tensor->_is_zerotensor();
    });
}

Status cuscratch_torch_forbid_growth(const at::Tensor* tensor) noexcept {
    return guarded([&] { tensor->storage().unsafeGetStorageImpl()->set_resizable(false); });
}

// A label is the name that autograd keeps for a variable.
Status cuscratch_torch_set_label(const at::Tensor* tensor, const char* label) noexcept {
    return guarded([&] { torch::autograd::impl::set_name(*tensor, label); });
}

Status cuscratch_torch_has_label(const at::Tensor* tensor, const char* label, bool* has) noexcept {
    return guarded([&] { *has = tensor->name() == label; });
}

// Empties `block`, which is null if the tensor has no elements. They start `skipped` bytes in.
Status cuscratch_torch_adopt(c10::DataPtr* block, int32_t ordinal, size_t skipped, size_t bytes,
                             int8_t scalar_type, const int64_t* shape, size_t rank,
                             at::Tensor** tensor) noexcept {
    return guarded([&] {
        const bool on_gpu = ordinal >= 0;
        const c10::Device device =
            on_gpu ? c10::Device(c10::kCUDA, ordinal) : c10::Device(c10::kCPU);
        c10::Storage storage(c10::Storage::use_byte_size_t(), skipped + bytes,
                             block ? std::move(*block) : c10::DataPtr(nullptr, device),
                             c10::GetAllocator(device.type()), /*resizable=*/true);
        const auto dtype = c10::scalarTypeToTypeMeta(static_cast<c10::ScalarType>(scalar_type));
        const c10::DispatchKeySet keys(on_gpu ? c10::DispatchKey::CUDA : c10::DispatchKey::CPU);
        at::Tensor made = at::detail::make_tensor<c10::TensorImpl>(std::move(storage), keys, dtype);
        made.unsafeGetTensorImpl()->set_sizes_contiguous({shape, rank});
        made.unsafeGetTensorImpl()->set_storage_offset(skipped / dtype.itemsize());
        *tensor = new at::Tensor(std::move(made));
    });
}

}  // extern "C"
