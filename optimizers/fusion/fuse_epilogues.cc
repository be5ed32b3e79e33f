#include <algorithm>

#include "base/text.h"
#include "graph/op_traits.h"
#include "optimizers/fusion/channel_steps.h"
#include "optimizers/fusion/epilogue_form.h"
#include "optimizers/passes.h"

namespace grapnel::passes {
namespace {

constexpr size_t kMaxAbsorbed = 32;

bool HasQuantizedWeights(const Node& core) {
  if (!core.Is<op::Conv, op::MatMul>()) return false;
  const Node& weights = *core.input(1)->node();
  return weights.Is<op::Dequantize>() && weights.input(0)->facts.constant;
}

// One fusion: a core op, or none for an Affine, and the ops that follow it.
class Candidate {
 public:
  Candidate(Rewriter& rewriter, Node* core)
      : rewriter_(rewriter),
        core_(core),
        op_(core->op()),
        inputs_(core->inputs()),
        form_(core->output(), ChannelAxis(LayoutOf(op_), core->output()->shape().rank()),
              !rewriter.writes_standard() && !core->Is<op::BatchNorm>()) {}
  Candidate(Rewriter& rewriter, Value* x)
      : rewriter_(rewriter),
        op_(op::Affine{}),
        inputs_({x}),
        form_(x, x->shape().rank() - 1, true) {}

  absl::Status TryAbsorb(Node* reader) {
    EpilogueForm longer = form_;
    RETURN_IF_ERROR(longer.Absorb(reader));
    const Epilogue epilogue = longer.epilogue();
    if (Holds<op::BatchNorm>(op_)) {
      if (epilogue.operand_count() != epilogue.side)
        return Unsupported("batch norm takes only a side input and an activation");
      if (longer.side() != form_.side() && !OnlyFirstOutputIsRead(*core_) &&
          rewriter_.MayDependOn({longer.side()}, core_)) {
        return Unsupported("the side input may depend on the statistics");
      }
    }
    if (epilogue.bias_last && rewriter_.writes_standard())
      return Unsupported("the format's runtime fuses only a bias that precedes the side input");
    Op fused = op_;
    *EpilogueOf(fused) = epilogue;
    if (const auto refusal =
            Refusal(rewriter_.target(), rewriter_.dialect(), fused, reader->output()->dtype()))
      return Unsupported(*refusal);
    // The host may take a longer form again.
    if (rewriter_.HostTakes(op_) && !rewriter_.HostTakes(fused)) last_taken_.emplace(op_, form_);
    op_ = std::move(fused);
    form_ = std::move(longer);
    return absl::OkStatus();
  }

  // Absorbs readers until one does not fit, and records why if it looked as though it might.
  void Grow() {
    while (form_.epilogue().activation == UnaryKind::kIdentity &&
           form_.absorbed().size() < kMaxAbsorbed) {
      const std::vector<Use>& uses = form_.result()->uses();
      const auto hopeful = std::ranges::find_if(
          uses, [](const Use& use) { return EpilogueForm::MayAbsorb(*use.node); });
      if (hopeful == uses.end()) return;
      std::string reason;
      if (Node* reader = SoleReader(form_.result(), &reason)) {
        const absl::Status status = TryAbsorb(reader);
        if (status.ok()) continue;
        reason = status.message();
      }
      was_refused_ = true;
      if (core_ != nullptr) {
        rewriter_.RecordRefusal(
            core_, absl::StrCat(OpSummary(op_), " with ", Quoted(hopeful->node->name())), reason);
      }
      return;
    }
  }

  absl::Status Decide() {
    if (was_refused_ && rewriter_.awaits_sizes) return absl::OkStatus();
    if (!rewriter_.HostTakes(op_)) {
      if (core_ != nullptr)
        rewriter_.RecordRefusal(core_, OpSummary(op_), std::string(Rewriter::kNotDeclared));
      std::tie(op_, form_) = *last_taken_;
    }
    std::vector<Node*> absorbed = form_.absorbed();
    if (core_ != nullptr) absorbed.insert(absorbed.begin(), core_);
    if (absorbed.size() < 2 || !IsFused(op_)) return absl::OkStatus();
    Node* root = form_.result()->node();
    Builder build(rewriter_.graph(), *root);
    std::vector<Value*> inputs = inputs_;
    std::ranges::copy(form_.Emit(build), std::back_inserter(inputs));
    Node* fused = build.AddNode("fused", op_, inputs);
    RETURN_IF_ERROR(build.status());
    // A product of quantized weights is about to get another kernel, so its price says nothing yet.
    if (core_ != nullptr && rewriter_.target() == Target::kCpu && HasQuantizedWeights(*core_)) {
      rewriter_.RecordApplied(root, OpSummary(op_), absorbed);
    } else if (!rewriter_.Pays(root, OpSummary(op_), absorbed, build)) {
      return absl::OkStatus();
    }
    if (rewriter_.writes_standard() && IsInStandardOrder()) {
      rewriter_.Discard(build);
      return absl::OkStatus();
    }
    fused->notes.replaced = NamesBehind(absorbed);
    if (core_ != nullptr && !core_->notes.device.empty()) fused->notes.device = core_->notes.device;
    for (int i = 1; i < fused->output_count(); ++i)
      rewriter_.graph().ReplaceAllUses(core_->output(i), fused->output(i));
    return rewriter_.Replace(root, build, fused->output());
  }

 private:
  // Expanding the fused op again would then only rename its parts.
  bool IsInStandardOrder() const {
    const Epilogue epilogue = form_.epilogue();
    const size_t steps = epilogue.operand_count() + (epilogue.activation != UnaryKind::kIdentity);
    return form_.absorbed().size() == steps &&
           (!epilogue.bias || form_.absorbed()[0]->Is<op::BiasAdd>());
  }

  Rewriter& rewriter_;
  Node* core_ = nullptr;
  Op op_;
  std::vector<Value*> inputs_;
  EpilogueForm form_;
  std::optional<std::pair<Op, EpilogueForm>> last_taken_;
  bool was_refused_ = false;
};

bool IsCore(const Rewriter& rewriter, const Node& node) {
  if (EpilogueOf(node.op()) == nullptr || IsFused(node.op()) || node.output()->shape().rank() < 1)
    return false;
  // What pays for a convolution depends on its sizes, and attention may yet take other products.
  if (rewriter.awaits_sizes) return node.Is<op::MatMul>() && node.input(1)->facts.constant;
  // Standard output gains only where its runtime fuses, and keeps channels-first nodes as they are.
  if (rewriter.writes_standard())
    return node.Is<op::Conv, op::MatMul>() && LayoutOf(node.op()) == Layout::kChannelsLast;
  return LayoutOf(node.op()) != Layout::kPacked4;
}

// The operand that a chain without a core would start from, or null.
Value* AffineStart(const Node& node) {
  if (!node.Is<op::Binary, op::BiasAdd, op::AddN>() || node.pinned() ||
      !EpilogueForm::MayAbsorb(node))
    return nullptr;
  const auto start = std::ranges::find(node.inputs(), node.output()->shape(), &Value::shape);
  if (start == node.inputs().end() || std::ranges::count(node.inputs(), *start) > 1) return nullptr;
  // A chain takes the conversions around such ops too.
  return (*start)->shape().rank() > 0 && !(*start)->node()->Is<op::Dequantize>() ? *start : nullptr;
}

}  // namespace

absl::Status FuseEpilogues(Rewriter& rewriter) {
  if (rewriter.writes_standard() && !rewriter.dialect().fuses_epilogues) return absl::OkStatus();
  RETURN_IF_ERROR(rewriter.ForEachNode([&](Node* node) {
    if (!IsCore(rewriter, *node)) return absl::OkStatus();
    Candidate candidate(rewriter, node);
    candidate.Grow();
    return candidate.Decide();
  }));
  if (rewriter.writes_standard() || rewriter.awaits_sizes) return absl::OkStatus();
  // What no core took may still become one pass over memory.
  return rewriter.ForEachNode([&](Node* node) {
    Value* start = AffineStart(*node);
    if (start == nullptr) return absl::OkStatus();
    Candidate candidate(rewriter, start);
    if (!candidate.TryAbsorb(node).ok()) return absl::OkStatus();
    candidate.Grow();
    return candidate.Decide();
  });
}

}  // namespace grapnel::passes
