// A node in torch's graph whose backward pass is a Rust closure.

#include <ATen/ops/from_blob.h>
#include <torch/csrc/autograd/custom_function.h>

#include <memory>
#include <vector>

#include "guard.h"

namespace cuscratch {

using torch::autograd::AutogradContext;
using torch::autograd::variable_list;

// The same as in autograd.rs. `call` returns null, or a message that lasts until its next call.
struct Closure {
    void* state;
    const char* (*call)(const void* state, const at::Tensor* const* saved_and_upstream,
                        const uint8_t* is_needed, at::Tensor** gradients);
    void (*drop)(void* state);
};

// Passes `outputs` on, and refuses to be differentiated.
struct SecondDerivative : torch::autograd::Function<SecondDerivative> {
    static variable_list forward(AutogradContext*, at::TensorList, const variable_list* outputs) {
        return *outputs;
    }

    static variable_list backward(AutogradContext*, variable_list) {
        TORCH_CHECK(false, "cuscratch's operators have no second derivative");
    }
};

// What the forward pass has computed already.
struct Recording {
    variable_list saved, outputs;
};

struct Operator : torch::autograd::Function<Operator> {
    static variable_list forward(AutogradContext* context, at::TensorList inputs,
                                 Recording* recording) {
        context->set_materialize_grads(false);
        context->saved_data["inputs"] = static_cast<int64_t>(inputs.size());
        context->save_for_backward(std::move(recording->saved));
        return std::move(recording->outputs);
    }

    static variable_list backward(AutogradContext* context, variable_list upstream) {
        variable_list given = context->get_saved_variables();
        const at::Tensor holder = std::move(given.back());
        const Closure& closure = *static_cast<const Closure*>(holder.const_data_ptr());
        given.pop_back();
        given.insert(given.end(), upstream.begin(), upstream.end());

        std::vector<const at::Tensor*> pointers;
        for (const at::Tensor& tensor : given)
            pointers.push_back(tensor.defined() ? &tensor : nullptr);
        std::vector<uint8_t> is_needed(context->saved_data["inputs"].toInt());
        for (size_t i = 0; i < is_needed.size(); ++i) is_needed[i] = context->needs_input_grad(i);
        std::vector<at::Tensor*> results(is_needed.size());
        {
            const at::AutoGradMode off(false);
            const char* error =
                closure.call(closure.state, pointers.data(), is_needed.data(), results.data());
            TORCH_CHECK(!error, "cuscratch: ", error);
        }

        // The last one stands for the recording.
        variable_list gradients(results.size() + 1);
        for (size_t i = 0; i < results.size(); ++i) {
            if (results[i]) gradients[i] = *std::unique_ptr<at::Tensor>(results[i]);
        }
        if (!at::GradMode::is_enabled()) return gradients;
        std::erase_if(given, [](const at::Tensor& tensor) { return !tensor.defined(); });
        for (at::Tensor& gradient : gradients) {
            const variable_list one = {gradient};
            if (gradient.defined())
                gradient = SecondDerivative::apply(at::TensorList(given), &one)[0];
        }
        return gradients;
    }
};

// The closure is saved as a tensor, so that torch drops it when it drops the others: after the
// backward pass, unless the graph is retained.
static at::Tensor hold(Closure closure) {
    const auto release = [](void* held) {
        const std::unique_ptr<Closure> closure(static_cast<Closure*>(held));
        closure->drop(closure->state);
    };
    return at::from_blob(new Closure(closure), {sizeof(Closure)}, release, at::kByte);
}

// `tensors` are the inputs, those to save, and the outputs, which it replaces.
extern "C" Status cuscratch_torch_attach(at::Tensor* const* tensors, size_t inputs, size_t saved,
                                         size_t outputs, Closure closure) noexcept {
    return guarded([&] {
        const auto next = [&](size_t count) {
            variable_list list;
            while (list.size() < count) list.push_back(**tensors++);
            return list;
        };
        const at::Tensor holder = hold(closure);
        const variable_list differentiable = next(inputs);
        Recording recording = {next(saved), next(outputs)};
        recording.saved.push_back(holder);
        const variable_list attached = Operator::apply(at::TensorList(differentiable), &recording);
        for (size_t i = 0; i < outputs; ++i) *(tensors - outputs)[i] = attached[i];
    });
}

}  // namespace cuscratch
