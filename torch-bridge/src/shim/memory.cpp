// Torch's allocators and streams.

#include <ATen/Context.h>
#include <c10/core/CPUAllocator.h>
#include <c10/core/CachingDeviceAllocator.h>
#include <c10/core/StreamGuard.h>
#include <c10/core/impl/VirtualGuardImpl.h>
#include <dlfcn.h>

#include "guard.h"

using namespace cuscratch;

namespace {

c10::Device initialized_gpu(int32_t ordinal) {
    at::globalContext().lazyInitDevice(c10::DeviceType::CUDA);
    return {c10::DeviceType::CUDA, static_cast<c10::DeviceIndex>(ordinal)};
}

}  // namespace

extern "C" {

const char* cuscratch_torch_last_error() noexcept { return last_error.c_str(); }

// The linker drops libtorch_cuda, since no symbol refers to it, and torch then reports no CUDA.
void cuscratch_torch_load_cuda() noexcept {
    guarded([] {
        Dl_info c10_library;
        if (!dladdr(reinterpret_cast<void*>(&c10::GetCPUAllocator), &c10_library)) return;
        const std::string path = c10_library.dli_fname;
        dlopen((path.substr(0, path.rfind('/') + 1) + "libtorch_cuda.so").c_str(),
               RTLD_LAZY | RTLD_GLOBAL);
    });
}

Status cuscratch_torch_allocate_on_host(size_t bytes, c10::DataPtr** block,
                                        void** address) noexcept {
    const Status status = guarded([&] {
        *block = new c10::DataPtr(c10::GetCPUAllocator()->allocate(bytes));
        *address = (*block)->get();
    });
    // The CPU allocator has no exception type of its own for this.
    return status == OK ? OK : OUT_OF_MEMORY;
}

// The caching allocator files a block under the current stream, so `stream` is made current. Torch
// takes an id that is a pointer for a stream of someone else's.
Status cuscratch_torch_allocate(int32_t ordinal, void* stream, size_t bytes, c10::DataPtr** block,
                                void** address) noexcept {
    return guarded([&] {
        const c10::Device device = initialized_gpu(ordinal);
        const c10::impl::VirtualGuardImpl gpus(device.type());
        // It mostly is current already, and a guard costs as much as the allocation.
        c10::OptionalStreamGuard guard;
        if (gpus.getDevice() != device || gpus.getStream(device).native_handle() != stream) {
            guard.reset_stream(
                c10::Stream(c10::Stream::UNSAFE, device, reinterpret_cast<c10::StreamId>(stream)));
        }
        *block = new c10::DataPtr(c10::GetAllocator(c10::DeviceType::CUDA)->allocate(bytes));
        *address = (*block)->get();
    });
}

Status cuscratch_torch_free(c10::DataPtr* block) noexcept {
    return guarded([&] { delete block; });
}

Status cuscratch_torch_current_stream(int32_t ordinal, void** stream) noexcept {
    return guarded([&] {
        const c10::Device device = initialized_gpu(ordinal);
        *stream = c10::impl::VirtualGuardImpl(device.type()).getStream(device).native_handle();
    });
}

Status cuscratch_torch_stream_from_pool(int32_t ordinal, int64_t* id) noexcept {
    return guarded([&] {
        const c10::Device device = initialized_gpu(ordinal);
        *id = c10::impl::VirtualGuardImpl(device.type()).getStreamFromGlobalPool(device).id();
    });
}

// Makes the stream `id` current, and leaves there the one that was.
Status cuscratch_torch_exchange_stream(int32_t ordinal, int64_t* id) noexcept {
    return guarded([&] {
        const c10::Stream stream(c10::Stream::UNSAFE, initialized_gpu(ordinal), *id);
        *id = c10::impl::VirtualGuardImpl(stream.device_type()).exchangeStream(stream).id();
    });
}

Status cuscratch_torch_memory(int32_t ordinal, int64_t* allocated, int64_t* peak,
                              int64_t* reserved) noexcept {
    return guarded([&] {
        const c10::Device device = initialized_gpu(ordinal);
        const auto stats = c10::getDeviceAllocator(device.type())->getDeviceStats(device.index());
        constexpr auto ALL_POOLS = static_cast<size_t>(c10::CachingAllocator::StatType::AGGREGATE);
        *allocated = stats.allocated_bytes[ALL_POOLS].current;
        *peak = stats.allocated_bytes[ALL_POOLS].peak;
        *reserved = stats.reserved_bytes[ALL_POOLS].current;
    });
}

Status cuscratch_torch_reset_peak(int32_t ordinal) noexcept {
    return guarded([&] {
        const c10::Device device = initialized_gpu(ordinal);
        c10::getDeviceAllocator(device.type())->resetPeakStats(device.index());
    });
}

}  // extern "C"
