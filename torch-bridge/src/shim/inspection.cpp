// Finding the first of a thread's operators whose result depends on padding rows, whatever the
// data.
//
// An axis is *padded* if its length is a multiple of one of a runner's capacities. Those are primes
// that divide no length which the model has without padding.

#include <ATen/ATen.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/record_function.h>

#include <algorithm>
#include <bit>
#include <limits>
#include <set>
#include <string_view>
#include <utility>
#include <vector>

#include "guard.h"

using namespace cuscratch;
using Stack = std::vector<c10::IValue>;

namespace {

// The same as in inspection.rs.
enum Fault : int32_t { NONE, MIXES_ROWS, INDEXES_BY_PADDING };

bool is_among(std::string_view name, std::initializer_list<std::string_view> names) {
    return std::ranges::find(names, name) != names.end();
}

std::vector<at::Tensor> tensors_in(c10::ArrayRef<c10::IValue> values) {
    std::vector<at::Tensor> tensors;
    for (const c10::IValue& value : values) {
        if (value.isTensor() && value.toTensor().defined()) tensors.push_back(value.toTensor());
        if (!value.isList()) continue;
        for (const at::Tensor& item : tensors_in(value.toListRef())) tensors.push_back(item);
    }
    return tensors;
}

// The bits of its arguments that are scalars, or tensors of one number on the host, as f64.
std::set<int64_t> numbers_in(const c10::OperatorHandle& op, c10::ArrayRef<c10::IValue> arguments) {
    std::set<int64_t> found;
    for (size_t at = 0; at < arguments.size(); ++at) {
        const bool is_scalar =
            op.schema().arguments()[at].type()->kind() == c10::TypeKind::NumberType;
        if (is_scalar && !arguments[at].isComplexDouble())
            found.insert(std::bit_cast<int64_t>(arguments[at].toScalar().toDouble()));
    }
    for (const at::Tensor& tensor : tensors_in(arguments)) {
        if (tensor.is_cpu() && tensor.dim() == 0 && !tensor.is_complex())
            found.insert(std::bit_cast<int64_t>(tensor.item<double>()));
    }
    return found;
}

}  // namespace

struct Inspection {
    std::vector<int64_t> capacities;
    std::set<int64_t> known_numbers;
    at::CallbackHandle callback = 0;
    // Operators call each other, and the user called the outermost.
    int depth = 0;
    std::set<int64_t> lengths, numbers;
    Fault fault = NONE;
    // The operator that has the fault, or else the last.
    std::string culprit;

    // 0 if an axis of this length is not padded.
    int64_t capacity_of(int64_t length) const {
        const auto divides = [&](int64_t capacity) { return length > 0 && length % capacity == 0; };
        const auto found = std::ranges::find_if(capacities, divides);
        return found == capacities.end() ? 0 : *found;
    }

    std::set<int64_t> capacities_in(c10::ArrayRef<c10::IValue> values) const {
        std::set<int64_t> found;
        for (const at::Tensor& tensor : tensors_in(values))
            for (const int64_t length : tensor.sizes()) found.insert(capacity_of(length));
        found.erase(0);
        return found;
    }

    // Along each padded axis, the first half of the rows.
    at::Tensor first_half(at::Tensor tensor) const {
        for (int64_t axis = 0; axis < tensor.dim(); ++axis) {
            if (const int64_t capacity = capacity_of(tensor.size(axis)))
                tensor = tensor.narrow(axis, 0, tensor.size(axis) / capacity * (capacity / 2));
        }
        return tensor;
    }

    // The operator's results for copies of its arguments, whose second halves may be NaN.
    Stack try_out(const c10::OperatorHandle& op, c10::ArrayRef<c10::IValue> arguments,
                  bool has_nan) const {
        const auto copy_of = [&](const at::Tensor& given) {
            if (!given.defined()) return given;
            at::Tensor copy = given.clone();
            if (has_nan && copy.is_floating_point()) {
                copy.fill_(std::numeric_limits<double>::quiet_NaN());
                first_half(copy).copy_(first_half(given));
            }
            return copy;
        };
        Stack stack = arguments.vec();
        for (c10::IValue& value : stack) {
            if (value.isTensor()) value = copy_of(value.toTensor());
            if (value.isTensorList()) value = c10::fmap(value.toTensorVector(), copy_of);
        }
        op.callBoxed(stack);
        return stack;
    }

    int64_t nan_in_first_halves(const Stack& results) const {
        int64_t count = 0;
        for (const at::Tensor& result : tensors_in(results))
            count += first_half(result).isnan().sum().item<int64_t>();
        return count;
    }

    // Such as a sort or a softmax along the rows. This is what catches those of integers.
    bool names_padded_axis(const c10::IValue& axes, const at::Tensor& tensor) const {
        const auto is_padded = [&](int64_t axis) {
            return -tensor.dim() <= axis && axis < tensor.dim() && capacity_of(tensor.size(axis));
        };
        return (axes.isInt() && is_padded(axes.toInt())) ||
               (axes.isIntList() && std::ranges::any_of(axes.toIntVector(), is_padded));
    }

    Fault look_at(const c10::OperatorHandle& op, c10::ArrayRef<c10::IValue> arguments) const {
        const c10::FunctionSchema& schema = op.schema();
        const std::string_view name = std::string_view(schema.name()).substr(sizeof("aten::") - 1);
        const std::set<int64_t> given = capacities_in(arguments);
        // These take only a type or a shape from a tensor.
        if (name.starts_with("new_") || is_among(name, {"type_as", "empty_like", "arange"}))
            return NONE;
        const bool gathers =
            is_among(name, {"index", "index_select", "gather", "take_along_dim", "embedding"});
        const bool is_view = !schema.is_mutable() && schema.hasAnyAliasInfo();

        // A number that the model lacked without padding has been derived from a capacity.
        bool mixes = !std::ranges::includes(known_numbers, numbers_in(op, arguments));
        for (size_t at = 0; at < arguments.size(); ++at) {
            const c10::Argument& formal = schema.arguments()[at];
            const c10::IValue& value = arguments[at];
            if (given.empty()) continue;
            if (is_among(formal.name(), {"dim", "dims"}) && !gathers && !is_view && name != "stack")
                mixes |= names_padded_axis(value, tensors_in(arguments).front());
            // On a GPU that would end in an assertion, from which CUDA does not recover.
            if (is_among(formal.name(), {"index", "indices"}) && value.isTensor() &&
                value.toTensor().lt(0).any().item<bool>())
                return value.toTensor().clamp_min_(0), INDEXES_BY_PADDING;
        }
        if (mixes || given.empty() || fault != NONE) return mixes ? MIXES_ROWS : NONE;

        const Stack results = try_out(op, arguments, false);
        const std::set<int64_t> kept = capacities_in(results);
        if (gathers) return kept.empty() ? MIXES_ROWS : NONE;
        mixes = !std::ranges::includes(kept, given) ||
                nan_in_first_halves(try_out(op, arguments, true)) > nan_in_first_halves(results);
        return mixes ? MIXES_ROWS : NONE;
    }
};

namespace {

thread_local Inspection* current = nullptr;

std::unique_ptr<at::ObserverContext> on_start(const at::RecordFunction& call) {
    if (!current || current->depth++ > 0) return nullptr;
    if (current->fault == NONE) current->culprit = call.name();
    // If the operator fails here, its real call is about to say why.
    guarded([&] {
        const at::DisableRecordFunctionGuard unwatched;
        for (const at::Tensor& tensor : tensors_in(call.inputs()))
            current->lengths.insert(tensor.sizes().begin(), tensor.sizes().end());
        const auto op = c10::Dispatcher::singleton().findOp(call.operator_name().value());
        current->numbers.merge(numbers_in(op.value(), call.inputs()));
        if (current->capacities.empty()) return;
        const Fault fault = current->look_at(op.value(), call.inputs());
        if (current->fault == NONE) current->fault = fault;
    });
    return nullptr;
}

void on_end(const at::RecordFunction&, at::ObserverContext*) {
    if (current) --current->depth;
}

}  // namespace

extern "C" {

Status cuscratch_torch_start_inspection(const int64_t* capacities, size_t len,
                                        const int64_t* numbers, size_t numbers_len) noexcept {
    return guarded([&] {
        current = new Inspection;
        current->capacities.assign(capacities, capacities + len);
        current->known_numbers.insert(numbers, numbers + numbers_len);
        current->callback = at::addThreadLocalCallback(at::RecordFunctionCallback(on_start, on_end)
                                                           .needsInputs(true)
                                                           .scopes({at::RecordScope::FUNCTION}));
    });
}

// Hands its findings to `take`, with `findings` as the first argument.
void cuscratch_torch_end_inspection(void* findings,
                                    void (*take)(void*, Fault, const char*, const int64_t*, size_t,
                                                 const int64_t*, size_t)) noexcept {
    const std::unique_ptr<Inspection> ended(std::exchange(current, nullptr));
    if (!ended) return;
    guarded([&] {
        at::removeCallback(ended->callback);
        const std::vector<int64_t> lengths(ended->lengths.begin(), ended->lengths.end());
        const std::vector<int64_t> numbers(ended->numbers.begin(), ended->numbers.end());
        take(findings, ended->fault, ended->culprit.c_str(), lengths.data(), lengths.size(),
             numbers.data(), numbers.size());
    });
}

void cuscratch_torch_deepen_inspection(int32_t by) noexcept {
    if (current) current->depth += by;
}

}  // extern "C"
