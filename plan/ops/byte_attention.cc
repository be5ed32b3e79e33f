#include "plan/ops/byte_attention.h"

#include <algorithm>
#include <numeric>

#include "graph/composite.h"

namespace grapnel {
namespace {

// Walks back from a composite's result. Each Take moves `at` to the operand of the step that it has
// recognized, and otherwise leaves it.
class ByteAttentionReader {
 public:
  using Plan = ByteAttentionPlan;

  ByteAttentionReader(const std::vector<CompositeStep>& steps, const std::vector<Facts>& values)
      : steps_(steps), values_(values), given_(std::ssize(values) - std::ssize(steps)) {}

  std::optional<Plan> Read() const {
    Plan plan{.heads = {.holds_bytes = true}};
    int64_t at = std::ssize(values_) - 1;
    const Ints result_sizes = values_[at].shape().sizes();
    plan.heads.result = StridedView::Dense(result_sizes).Permuted(InversePermutation(TakeAxes(at)));
    plan.result = TakeConversion<op::Quantize>(at).value_or(Plan::Code());
    int64_t v = 0, k = 0;
    if (!TakeProduct(at, v)) return std::nullopt;
    const std::vector<Plan::Step> on_weights = TakeSteps(at);
    const CompositeStep* softmax = StepAt<op::Softmax>(at);
    if (on_weights.size() != 1 || on_weights[0].kind != Plan::Step::kRound || softmax == nullptr ||
        std::get<op::Softmax>(softmax->op).log)
      return std::nullopt;
    plan.weights = on_weights[0].code;
    at = softmax->operands[0];
    plan.on_scores = TakeSteps(at);
    if (!TakeProduct(at, k) || !ReadFactor(at, plan.factors[0], plan.heads.q) ||
        !ReadFactor(k, plan.factors[1], plan.heads.k) ||
        !ReadFactor(v, plan.factors[2], plan.heads.v) || !plan.heads.FindHeads() ||
        plan.heads.depth != plan.heads.k.dims.end()[-2])
      return std::nullopt;
    return plan;
  }

 private:
  template <typename Kind>
  const CompositeStep* StepAt(int64_t at) const {
    return at >= given_ && Holds<Kind>(steps_[at - given_].op) ? &steps_[at - given_] : nullptr;
  }
  bool IsGivenNumber(int64_t at) const {
    return at < given_ && values_[at].shape().elements() == 1;
  }

  // The identity, where there is no transpose.
  Ints TakeAxes(int64_t& at) const {
    Ints axes(values_[at].shape().rank());
    std::iota(axes.begin(), axes.end(), 0);
    const CompositeStep* step = StepAt<op::Transpose>(at);
    const std::optional<Ints> listed =
        step != nullptr ? values_[step->operands[1]].KnownInts() : std::nullopt;
    if (!listed) return axes;
    for (int64_t& axis : axes) axis = *ResolveAxis((*listed)[axis], std::ssize(axes));
    at = step->operands[0];
    return axes;
  }

  template <typename Conversion>
  std::optional<Plan::Code> TakeConversion(int64_t& at) const {
    const CompositeStep* step = StepAt<Conversion>(at);
    if (step == nullptr) return std::nullopt;
    const int64_t scale = step->operands[1], zero = step->operands[2];
    if (!IsGivenNumber(scale) || !IsGivenNumber(zero) || values_[scale].dtype() != DType::kF32 ||
        !IsByte(values_[zero].dtype()))
      return std::nullopt;
    at = step->operands[0];
    return Plan::Code{static_cast<int>(scale), static_cast<int>(zero)};
  }

  bool TakeProduct(int64_t& at, int64_t& second) const {
    const CompositeStep* step = StepAt<op::MatMul>(at);
    if (step == nullptr) return false;
    const auto& product = std::get<op::MatMul>(step->op);
    at = step->operands[0], second = step->operands[1];
    return product.epilogue.empty() && !product.transpose_a && !product.transpose_b;
  }

  std::optional<Plan::Step> TakeStep(int64_t& at) const {
    int64_t before = at;
    if (const std::optional<Plan::Code> back = TakeConversion<op::Dequantize>(before)) {
      const std::optional<Plan::Code> there = TakeConversion<op::Quantize>(before);
      if (!there || there->scale != back->scale || there->zero != back->zero) return std::nullopt;
      at = before;
      return Plan::Step{.kind = Plan::Step::kRound, .code = *back};
    }
    const CompositeStep* step = StepAt<op::Binary>(at);
    if (step == nullptr) return std::nullopt;
    const BinaryKind kind = std::get<op::Binary>(step->op).kind;
    const bool swaps = step->operands[0] < given_ && kind != BinaryKind::kDiv;
    const int64_t x = step->operands[swaps];
    const int other = static_cast<int>(step->operands[!swaps]);
    const bool scales = kind == BinaryKind::kMul || kind == BinaryKind::kDiv;
    if (values_[x].shape() != values_[at].shape() ||
        !(scales ? IsGivenNumber(other) : kind == BinaryKind::kAdd && other < given_))
      return std::nullopt;
    at = x;
    if (scales)
      return Plan::Step{kind == BinaryKind::kMul ? Plan::Step::kMultiply : Plan::Step::kDivide,
                        other};
    return Plan::Step{.kind = Plan::Step::kAdd,
                      .operand = other,
                      .addend = StridedView::Broadcasting(values_[other].shape().sizes(),
                                                          values_[x].shape().sizes())};
  }

  std::vector<Plan::Step> TakeSteps(int64_t& at) const {
    std::vector<Plan::Step> steps;
    while (std::optional<Plan::Step> step = TakeStep(at)) steps.push_back(*std::move(step));
    std::ranges::reverse(steps);
    return steps;
  }

  bool ReadFactor(int64_t at, Plan::Factor& factor, StridedView& view) const {
    factor.rescaling = TakeSteps(at);
    const std::vector<Plan::Step>& steps = factor.rescaling;
    const bool rescales =
        steps.size() == 2 && steps[1].kind == Plan::Step::kRound &&
        (steps[0].kind == Plan::Step::kMultiply || steps[0].kind == Plan::Step::kDivide);
    const std::optional<Plan::Code> code = TakeConversion<op::Dequantize>(at);
    const Ints axes = TakeAxes(at);
    if ((!steps.empty() && !rescales) || !code || at >= given_ || axes.size() < 2) return false;
    factor.values = static_cast<int>(at), factor.code = *code;
    view = StridedView::Dense(values_[at].shape().sizes()).Permuted(axes);
    return view.strides.back() == 1 || view.strides.end()[-2] == 1;
  }

  const std::vector<CompositeStep>& steps_;
  const std::vector<Facts>& values_;
  int64_t given_;
};

}  // namespace

std::optional<ByteAttentionPlan> ByteAttentionPlan::Of(const Op& op, const std::vector<Facts>& in) {
  const auto* composite = std::get_if<op::Composite>(&op);
  if (composite == nullptr || composite->kind != CompositeKind::kQuantizedAttention)
    return std::nullopt;
  const absl::StatusOr<std::vector<Facts>> values = InferComposite(*composite, Operands(in));
  const auto has_elements = [](const Facts& facts) {
    return facts.type.is_static() && facts.type.bytes() > 0;
  };
  if (!values.ok() || !std::ranges::all_of(*values, has_elements)) return std::nullopt;
  return ByteAttentionReader(*composite->steps, *values).Read();
}

}  // namespace grapnel
