// Watching the operators that a thread calls: which came last, and which tensors they read.

#include <ATen/core/Tensor.h>
#include <ATen/core/ivalue.h>
#include <ATen/record_function.h>

#include <algorithm>
#include <cstring>
#include <unordered_map>
#include <utility>

#include "guard.h"

using namespace cuscratch;

namespace {

using Weak = c10::weak_intrusive_ptr<c10::TensorImpl, c10::UndefinedTensorImpl>;

// What a graph has taken from a tensor: its address, or for a number on the host, its value.
uint64_t stamp_of(const at::Tensor& tensor) {
    const void* data = tensor.const_data_ptr();
    uint64_t stamp = reinterpret_cast<uintptr_t>(data);
    if (tensor.is_cpu() && tensor.numel() == 1) {
        stamp = 0;
        std::memcpy(&stamp, data, std::min(sizeof(stamp), tensor.itemsize()));
    }
    return stamp;
}

}  // namespace

struct Watch {
    at::CallbackHandle callback = 0;
    // Operators call each other, and the user called the outermost.
    int depth = 0;
    std::string last;
    // A weak pointer lets the memory go, and still keeps its key from being reused.
    std::unordered_map<const c10::TensorImpl*, std::pair<Weak, uint64_t>> read;

    void note(const at::Tensor& tensor) {
        if (!tensor.defined() || !tensor.has_storage()) return;
        read.try_emplace(tensor.unsafeGetTensorImpl(), Weak(tensor.getIntrusivePtr()),
                         stamp_of(tensor));
    }

    void note(const c10::IValue& value) {
        if (value.isTensor()) note(value.toTensor());
        if (!value.isList()) return;
        for (const c10::IValue& item : value.toListRef()) note(item);
    }
};

namespace {

thread_local Watch* current = nullptr;

std::unique_ptr<at::ObserverContext> on_start(const at::RecordFunction& call) {
    if (!current || current->depth++ > 0) return nullptr;
    current->last = call.name();
    for (const c10::IValue& input : call.inputs()) current->note(input);
    return nullptr;
}

void on_end(const at::RecordFunction&, at::ObserverContext*) {
    if (current) --current->depth;
}

}  // namespace

extern "C" {

Status cuscratch_torch_start_watch(Watch** watch) noexcept {
    return guarded([&] {
        current = *watch = new Watch;
        current->callback = at::addThreadLocalCallback(at::RecordFunctionCallback(on_start, on_end)
                                                           .needsInputs(true)
                                                           .scopes({at::RecordScope::FUNCTION}));
    });
}

// Only the tensors that are still alive are kept: the others were the graph's own.
Status cuscratch_torch_stop_watch() noexcept {
    return guarded([] {
        Watch* watch = std::exchange(current, nullptr);
        if (!watch) return;
        at::removeCallback(watch->callback);
        std::erase_if(watch->read, [](const auto& entry) { return entry.second.first.expired(); });
    });
}

Status cuscratch_torch_note_read(const at::Tensor* tensor) noexcept {
    return guarded([&] {
        if (current) current->note(*tensor);
    });
}

const char* cuscratch_torch_last_operator(const Watch* watch) noexcept {
    return watch->last.c_str();
}

Status cuscratch_torch_reads_are_in_place(const Watch* watch, bool* are) noexcept {
    return guarded([&] {
        *are = std::all_of(watch->read.begin(), watch->read.end(), [](const auto& entry) {
            const at::Tensor tensor(entry.second.first.lock());
            return tensor.defined() && stamp_of(tensor) == entry.second.second;
        });
    });
}

void cuscratch_torch_free_watch(Watch* watch) noexcept { delete watch; }

}  // extern "C"
