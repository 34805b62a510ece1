// A node in torch's graph whose backward pass is a Rust closure.

#include <torch/csrc/autograd/function.h>
#include <torch/csrc/autograd/functions/basic_ops.h>
#include <torch/csrc/autograd/functions/utils.h>
#include <torch/csrc/autograd/saved_variable.h>
#include <torch/headeronly/version.h>

#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "guard.h"

namespace cuscratch {

namespace autograd = torch::autograd;
using autograd::variable_list;

// The same as in autograd.rs. `call` returns null, or a message that lasts until its next call.
struct Closure {
    void* state;
    const char* (*call)(const void* state, const at::Tensor* const* saved_and_upstream,
                        const uint8_t* is_needed, at::Tensor** gradients);
    void (*drop)(void* state);
};

using State = std::unique_ptr<void, void (*)(void*)>;

// From PyTorch 2.13 on, a node counts its own references.
#define NODES_ARE_INTRUSIVE (TORCH_VERSION_MAJOR > 2 || TORCH_VERSION_MINOR >= 13)

template <class Node, class... Arguments>
auto make_node(Arguments&&... arguments) {
#if NODES_ARE_INTRUSIVE
    return c10::make_intrusive<Node>(std::forward<Arguments>(arguments)...);
#else
    return std::shared_ptr<Node>(new Node(std::forward<Arguments>(arguments)...),
                                 autograd::deleteNode);
#endif
}

// A node as torch's own operators have. A custom `Function` keeps much more, which a step on a
// small input pays for in every layer.
struct Operator : autograd::Node {
    State state;
    decltype(Closure::call) call;
    std::vector<autograd::SavedVariable> saved;

    Operator(State state, decltype(Closure::call) call) : state(std::move(state)), call(call) {}

    std::string name() const override { return "CuscratchBackward"; }

    // After the backward pass, unless the graph is retained.
    void release_variables() override {
        const std::lock_guard lock(mutex_);
        saved.clear();
        state.reset();
    }

#if NODES_ARE_INTRUSIVE
    // A weak reference puts the destructor off, and must not keep a tree or a grid alive.
    void release_resources() override {
        Node::release_resources();
        release_variables();
    }
#endif

    variable_list apply(variable_list&& upstream) override {
        const std::lock_guard lock(mutex_);
        TORCH_CHECK(state, autograd::ERR_BACKWARD_TWICE);
        variable_list given;
        for (const auto& variable : saved) given.push_back(variable.unpack(getptr()));
        given.insert(given.end(), upstream.begin(), upstream.end());
        variable_list gradients = run(given);
        if (!at::GradMode::is_enabled()) return gradients;
        return autograd::wrap_outputs(given, std::move(gradients), [](autograd::edge_list&& edges) {
            return make_node<autograd::Error>("cuscratch's operators have no second derivative",
                                              std::move(edges));
        });
    }

    variable_list run(const variable_list& given) const {
        std::vector<const at::Tensor*> pointers;
        for (const at::Tensor& tensor : given)
            pointers.push_back(tensor.defined() ? &tensor : nullptr);
        std::vector<uint8_t> is_needed(num_outputs());
        for (size_t i = 0; i < is_needed.size(); ++i) is_needed[i] = task_should_compute_output(i);
        std::vector<at::Tensor*> results(is_needed.size());
        const at::AutoGradMode off(false);
        const char* error = call(state.get(), pointers.data(), is_needed.data(), results.data());
        TORCH_CHECK(!error, "cuscratch: ", error);

        variable_list gradients(results.size());
        for (size_t i = 0; i < results.size(); ++i) {
            if (results[i]) gradients[i] = *std::unique_ptr<at::Tensor>(results[i]);
        }
        return gradients;
    }
};

// `tensors` are the inputs, those to save, and the outputs, which it may replace.
extern "C" Status cuscratch_torch_attach(at::Tensor* const* tensors, size_t inputs, size_t saved,
                                         size_t outputs, Closure closure) noexcept {
    State state(closure.state, closure.drop);
    return guarded([&] {
        const auto node = make_node<Operator>(std::move(state), closure.call);
        for (const at::Tensor* input : std::span(tensors, inputs))
            node->add_next_edge(autograd::impl::gradient_edge(*input));
        for (at::Tensor* output : std::span(tensors + inputs + saved, outputs)) {
            // Changing a view in place would give it its base's history instead of this one.
            if (output->is_view()) *output = output->detach();
            const bool has_gradient = autograd::isDifferentiableType(output->scalar_type());
            autograd::set_history(has_gradient ? *output : at::Tensor(), node);
        }
        for (const at::Tensor* tensor : std::span(tensors + inputs, saved))
            node->saved.emplace_back(*tensor, /*is_output=*/tensor->grad_fn().get() == node.get());
    });
}

}  // namespace cuscratch
