// Torch's own CUDA graphs, whose memory is a private part of its pool.
//
// This is the one file that needs CUDA's headers. Without them, or with a libtorch that has no
// CUDA, it can only say so.

#include "guard.h"

using namespace cuscratch;

#if __has_include(<cuda_runtime_api.h>) && __has_include(<crt/host_defines.h>) && defined(HAS_TORCH_CUDA)

#include <ATen/cuda/CUDAGeneratorImpl.h>
#include <ATen/cuda/CUDAGraph.h>
#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/util/ScopeExit.h>
#include <torch/headeronly/version.h>

#include <mutex>

struct Graph {
    at::cuda::CUDAGraph graph;
    c10::cuda::MempoolId_t pool = at::cuda::graph_pool_handle();
};

extern "C" {

bool cuscratch_torch_has_graphs() noexcept { return true; }

// On the current stream. Relaxed, because the runner allocates on another stream meanwhile.
Status cuscratch_torch_begin_graph(Graph** graph) noexcept {
    return guarded([&] {
        *graph = new Graph;
#if TORCH_VERSION_MAJOR == 2 && TORCH_VERSION_MINOR < 13
        // These releases take the default generator's state for the whole capture, so any other
        // thread would fail to draw random numbers or to replay. The capture gets a copy instead.
        at::Generator generator = at::cuda::detail::getDefaultCUDAGenerator();
        const std::scoped_lock lock(generator.mutex());
        const at::Generator shared = generator.graphsafe_get_state();
        generator.graphsafe_set_state(generator.clone());
        const auto restore = c10::make_scope_exit([&] { generator.graphsafe_set_state(shared); });
#endif
        (*graph)->graph.capture_begin((*graph)->pool, cudaStreamCaptureModeRelaxed);
    });
}

Status cuscratch_torch_end_graph(Graph* graph) noexcept {
    return guarded([&] { graph->graph.capture_end(); });
}

Status cuscratch_torch_replay_graph(Graph* graph) noexcept {
    return guarded([&] { graph->graph.replay(); });
}

Status cuscratch_torch_graph_bytes(const Graph* graph, size_t* bytes) noexcept {
    return guarded([&] {
        for (const auto& segment : c10::cuda::CUDACachingAllocator::snapshot(graph->pool).segments)
            *bytes += segment.owner_private_pool_id == graph->pool ? segment.total_size : 0;
    });
}

// Torch would keep the pool, which no other graph can use, until memory ran out.
Status cuscratch_torch_free_graph(Graph* graph) noexcept {
    return guarded([&] {
        if (!graph) return;
        const auto pool = graph->pool;
        delete graph;
        c10::cuda::CUDACachingAllocator::emptyCache(pool);
    });
}

}  // extern "C"

#else

extern "C" {

bool cuscratch_torch_has_graphs() noexcept { return false; }
Status cuscratch_torch_begin_graph(void**) noexcept { return FAILED; }
Status cuscratch_torch_end_graph(void*) noexcept { return FAILED; }
Status cuscratch_torch_replay_graph(void*) noexcept { return FAILED; }
Status cuscratch_torch_graph_bytes(const void*, size_t*) noexcept { return FAILED; }
Status cuscratch_torch_free_graph(void*) noexcept { return OK; }

}  // extern "C"

#endif
