// The session for a graph with loops, branches, or sizes that depend on data.

#include "base/status.h"
#include "base/text.h"
#include "kernels/draws.h"
#include "kernels/packed_weights.h"
#include "kernels/reference/reference.h"
#include "plan/memory/schedule.h"
#include "runtime/dynamic/interpreter.h"
#include "runtime/session_parts.h"

namespace grapnel {
namespace {

class DynamicSession : public Session {
  bool is_static() const override { return false; }
  int64_t own_bytes() const override {
    return context_.pool->idle_bytes() + context_.scratch.elements();
  }

  absl::Status Prepare(const SessionOptions& options) override {
    context_.options = options;
    if (!options.packed_weights)
      context_.options.packed_weights = std::make_shared<PackedWeights>();
    if (!options.seeds) context_.options.seeds = std::make_shared<SeedSeries>();
    context_.device = options.device();
    if (options.backend == BackendKind::kCpu)
      context_.backend = NewCpuBackend(context_.device.threads);
    context_.is_reference = context_.backend == nullptr;
    if (context_.is_reference) context_.backend = std::make_unique<reference::ReferenceBackend>();
    held_bytes_ = WeightBytes(graph());

    std::vector<Value*> outputs;
    for (const Node* output : graph().NodesOf<op::Output>()) {
      if (output->inputs().empty()) continue;
      outputs.push_back(output->input(0));
      names_.push_back(output->As<op::Output>()->tensor);
    }
    ASSIGN_OR_RETURN(interpreter_, Interpreter::Of(graph(), std::move(outputs), context_));
    steps_ = interpreter_->ListSteps();
    return absl::OkStatus();
  }

  absl::StatusOr<TensorMap> Compute(const TensorMap& feeds, const RunControl& control) override {
    Data inputs;
    for (const Node* node : interpreter_->inputs()) {
      inputs.emplace_back();
      if (!node->used()) continue;
      ASSIGN_OR_RETURN(const Tensor* fed, GivenTensor(*node->output(), feeds));
      inputs.back().tensor = *fed;
    }
    context_.backend->BeginRun();
    Interpreter::Run run{context_, control};
    ASSIGN_OR_RETURN(Data outputs, interpreter_->Compute(run, std::move(inputs), &steps_));
    TensorMap results;
    for (size_t i = 0; i < outputs.size(); ++i) {
      if (outputs[i].list)
        return Unsupported("output ", Quoted(names_[i]), " is a list of tensors");
      if (outputs[i].is_dead())
        return Invalid("output ", Quoted(names_[i]), " is in a branch that was not taken");
      results[names_[i]] = *std::move(outputs[i].tensor);
    }
    return results;
  }

  KernelContext context_;
  std::unique_ptr<Interpreter> interpreter_;
  std::vector<std::string> names_;  // Of the outputs.
};

}  // namespace

std::unique_ptr<Session> NewDynamicSession() { return std::make_unique<DynamicSession>(); }

}  // namespace grapnel
