#include "plan/ops/quantized_products.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "graph/addressing/indexing.h"
#include "graph/composite.h"
#include "graph/op_traits.h"
#include "plan/convolution/direct.h"
#include "plan/convolution/panels.h"
#include "plan/ops/chain.h"

namespace grapnel {
namespace {

// Reads steps of the form [dequantize...], [mul], product, [quantize, dequantize, add,
// [activation]], [[mul or div], quantize]. A fused qi8 convolution is such a product on its own.
class QuantizedSteps {
 public:
  QuantizedSteps(const Op& op, const std::vector<Facts>& in) : in_(in) {
    if (const auto* composite = std::get_if<op::Composite>(&op)) {
      if (composite->kind != CompositeKind::kIntegerProduct &&
          composite->kind != CompositeKind::kNarrowProduct)
        return;
      values_ = InferComposite(*composite, Operands(in)).value_or(values_);
      if (!values_.empty()) steps_ = *composite->steps;
    } else if (Holds<op::Conv>(op) && in[0].dtype() == DType::kQI8) {
      values_ = in;
      steps_.push_back({op, Ints(in.size())});
      std::iota(steps_[0].operands.begin(), steps_[0].operands.end(), 0);
    }
  }

  std::optional<QuantizedProduct> Product() {
    if (steps_.empty()) return std::nullopt;
    const bool quantizes = steps_.size() > 1 && Holds<op::Quantize>(steps_.back().op);
    const auto found = std::ranges::find_if(
        steps_, [](const CompositeStep& step) { return Holds<op::Conv, op::MatMul>(step.op); });
    if (found == steps_.end()) return std::nullopt;
    const CompositeStep& core = *found;
    const std::optional<Geometry> geometry = GeometryOfCore(core);
    if (!geometry) return std::nullopt;
    const Epilogue& given = *EpilogueOf(core.op);
    const EpilogueOperands at = LocateEpilogue(core.op, core.operands.size());
    const auto plain = [&](int operand) {
      return operand < 0 ? -1 : Given(core.operands[operand]);
    };
    const CompositeStep* before = ScalingAt(core.operands[0]);
    if (before != nullptr && (Divides(*before) || geometry->groups != geometry->in_channels ||
                              geometry->groups != geometry->out_channels))
      return std::nullopt;
    QuantizedProduct product{
        *geometry,
        Read((before != nullptr ? *before : core).operands[0]),
        Read(core.operands[1]),
        Holds<op::MatMul>(core.op) && std::get<op::MatMul>(core.op).transpose_b,
        {plain(at.scale),
         plain(at.bias),
         plain(at.side_scale),
         {},
         {},
         {},
         given.activation,
         given.alpha,
         given.bias_last}};
    QuantizedEpilogue& epilogue = product.epilogue;
    if (at.side >= 0) epilogue.side = Read(core.operands[at.side]);
    if (given.lazy_side) {
      const std::optional<double> scale = values_[core.operands[at.side_scale]].KnownScalar();
      if (!scale) return std::nullopt;
      if (*scale == 0) epilogue.side = {};
    }
    if (before != nullptr) product.input_factors = Given(before->operands[1]);
    const CompositeStep* after = quantizes ? ScalingAt(std::ssize(values_) - 2) : nullptr;
    if (after != nullptr) {
      epilogue.result_factors = Given(after->operands[1]);
      epilogue.divides_result = Divides(*after);
      if (after <= &core || after->operands[0] != PositionOf(*after) - 1) return std::nullopt;
    }
    const std::span<const CompositeStep> residual(found + 1,
                                                  steps_.end() - quantizes - (after != nullptr));
    if (!residual.empty() && !ReadResidual(residual, PositionOf(core), epilogue))
      return std::nullopt;
    if (quantizes) {
      const Ints& operands = steps_.back().operands;
      epilogue.result = {-1, Given(operands[1]), Given(operands[2])};
      is_plain_ &= operands[0] == std::ssize(values_) - 2 && IsByte(values_.back().dtype());
    }
    const auto is_real = [&](int operand) {
      return operand < 0 || in_[operand].dtype() == DType::kF32;
    };
    const DType side = epilogue.side.values < 0 ? DType::kF32 : in_[epilogue.side.values].dtype();
    const bool suits =
        is_plain_ && IsPerTensor(product.x) && IsPerTensor(epilogue.side) &&
        IsPerTensor(epilogue.result) && IsPerTensor(epilogue.term) &&
        (side == DType::kF32 || side == DType::kQI8 || IsByte(side)) &&
        in_[product.w.values].constant &&
        std::ranges::all_of(std::array{product.x.scale, product.w.scale, epilogue.scale,
                                       epilogue.bias, epilogue.side_scale, epilogue.side.scale},
                            is_real) &&
        std::ranges::all_of(std::array{product.w.scale, product.w.zero},
                            [&](int i) { return i < 0 || in_[i].constant; }) &&
        product.rows() > 0 && product.columns() > 0 && product.depth() > 0;
    return suits ? std::optional(product) : std::nullopt;
  }

  bool IsPerTensor(const QuantizedOperand& operand) const {
    return std::ranges::all_of(std::array{operand.scale, operand.zero},
                               [&](int i) { return i < 0 || in_[i].shape().elements() == 1; });
  }

  // Whether the filter's scales lie along its outputs, or with `in_blocks` along its depth.
  bool AreScalesAlong(const QuantizedProduct& product, bool in_blocks) const {
    const int rank = in_[product.w.values].shape().rank();
    const int axis = ResolveAxis(product.w.granularity.axis, rank).value_or(-1);
    const bool is_along_outputs = axis == (product.filter_is_transposed ? 0 : rank - 1);
    return in_blocks ? product.w.granularity.block > 0 && !is_along_outputs
                     : product.w.granularity.block == 0 && is_along_outputs;
  }

 private:
  std::optional<Geometry> GeometryOfCore(const CompositeStep& core) const {
    const Shape &x = values_[core.operands[0]].shape(), &w = values_[core.operands[1]].shape();
    if (const auto* conv = std::get_if<op::Conv>(&core.op)) {
      if (conv->filter != FilterLayout::kHwio || conv->window.layout != Layout::kChannelsLast ||
          !ConvOutputShape(conv->window, conv->filter, x, w).ok())
        return std::nullopt;
      return Geometry::OfConv(conv->window, conv->filter, x, w);
    }
    const op::MatMul& product = std::get<op::MatMul>(core.op);
    const int64_t depth = x.dims().back().value();
    if (product.transpose_a || w.rank() != 2 || depth == 0) return std::nullopt;
    return Geometry::OfConv({}, FilterLayout::kHwio,
                            Ints{1, 1, x.elements().value() / depth, depth},
                            Ints{1, 1, depth, w[!product.transpose_b].value()});
  }

  int64_t PositionOf(const CompositeStep& step) const {
    return std::ssize(in_) + (&step - steps_.data());
  }

  // The step at this position, if it multiplies or divides each column by a constant.
  const CompositeStep* ScalingAt(int64_t position) const {
    if (position < std::ssize(in_)) return nullptr;
    const CompositeStep& step = steps_[position - in_.size()];
    const auto* binary = std::get_if<op::Binary>(&step.op);
    return binary != nullptr && step.operands[1] < std::ssize(in_) &&
                   ScalesColumns(*binary, values_[step.operands[0]], values_[step.operands[1]])
               ? &step
               : nullptr;
  }
  static bool Divides(const CompositeStep& step) {
    return std::get<op::Binary>(step.op).kind == BinaryKind::kDiv;
  }

  // False unless the steps round the product, add a tensor of its shape or one row, and perhaps
  // activate that.
  bool ReadResidual(std::span<const CompositeStep> steps, int64_t product,
                    QuantizedEpilogue& epilogue) {
    if (steps.size() < 3 || steps.size() > 4 || epilogue.side.values >= 0 ||
        epilogue.activation != UnaryKind::kIdentity || !Holds<op::Quantize>(steps[0].op) ||
        !Holds<op::Dequantize>(steps[1].op) || !IsByte(values_[product + 1].dtype()))
      return false;
    const Ints &rounding = steps[0].operands, &terms = steps[2].operands;
    const auto* sum = std::get_if<op::Binary>(&steps[2].op);
    if (rounding[0] != product ||
        steps[1].operands != Ints{product + 1, rounding[1], rounding[2]} || sum == nullptr ||
        sum->kind != BinaryKind::kAdd || std::ranges::count(terms, product + 2) != 1)
      return false;
    const int64_t side = terms[terms[0] == product + 2];
    epilogue.term = {-1, Given(rounding[1]), Given(rounding[2])};
    epilogue.side = Read(side);
    epilogue.bias_last = false;
    if (steps.size() == 4) {
      const auto* activation = std::get_if<op::Unary>(&steps[3].op);
      if (activation == nullptr || !IsClamp(activation->kind) ||
          steps[3].operands[0] != product + 3)
        return false;
      epilogue.activation = activation->kind;
    }
    const Ints sizes = values_[product].shape().sizes();
    epilogue.side_is_row = values_[side].shape().sizes() == Ints{sizes.back()};
    return epilogue.side_is_row || values_[side].shape().sizes() == sizes;
  }

  // A position that must be one of the node's operands.
  int Given(int64_t position) {
    is_plain_ &= position < std::ssize(in_);
    return is_plain_ ? static_cast<int>(position) : 0;
  }

  QuantizedOperand Read(int64_t position) {
    const CompositeStep* step =
        position < std::ssize(in_) ? nullptr : &steps_[position - in_.size()];
    const auto* dequantize = step != nullptr ? std::get_if<op::Dequantize>(&step->op) : nullptr;
    if (step != nullptr && Holds<op::Cast>(step->op)) return {Given(step->operands[0])};
    if (dequantize == nullptr) return {Given(position)};
    return {Given(step->operands[0]), Given(step->operands[1]), Given(step->operands[2]),
            dequantize->granularity};
  }

  const std::vector<Facts>& in_;
  std::vector<Facts> values_;
  std::vector<CompositeStep> steps_;
  bool is_plain_ = true;
};

}  // namespace

bool ScalesColumns(const op::Binary& binary, const Facts& x, const Facts& factors) {
  // A divisor's inverse must be a float too.
  const auto is_moderate = [](double factor) {
    return std::abs(factor) > 1e-30 && std::abs(factor) < 1e30;
  };
  return (binary.kind == BinaryKind::kMul || binary.kind == BinaryKind::kDiv) &&
         x.dtype() == DType::kF32 && factors.constant && IsChainRow(factors.shape(), x.shape()) &&
         factors.shape().rank() <= x.shape().rank() &&
         (factors.constant->stripped() ||
          std::ranges::all_of(factors.constant->ToReals(), is_moderate));
}

bool IntegerPlan::is_depthwise() const { return HasDepthwiseLoop(geometry); }

double IntegerPlan::ShareOfSplitWords(const std::vector<Facts>& in, int64_t lanes) const {
  constexpr int64_t kSampledRows = 128;
  constexpr double kOfTrainedWeights = 0.1;
  const Tensor& filter = *in[w.values].constant;
  if (filter.stripped()) return kOfTrainedWeights;
  const auto weight = [&](int64_t k, int64_t column) {
    const int byte =
        filter
            .data<uint8_t>()[filter_is_transposed ? column * depth() + k : k * columns() + column];
    return (filter.dtype() == DType::kU8 ? byte : byte ^ 0x80) - 0x80;
  };
  const int64_t rows = std::min(depth(), kSampledRows),
                width = std::min(columns(), PanelLayout::WidestPanel(lanes));
  int split = 0;
  for (int64_t first = 0; first < rows; first += 4) {
    bool are_modest = true;
    for (int64_t k = first; k < first + 4 && k + 1 < rows; k += 2) {
      for (int64_t column = 0; column < width; ++column)
        are_modest &= AreModest(weight(k, column), weight(k + 1, column));
    }
    split += !are_modest;
  }
  return static_cast<double>(split) / static_cast<double>(CeilDiv(rows, 4));
}

// With AVX2 on Zen 5, bytes multiply 1.2 times as fast as their copies in 16 bits do.
WindowLayout IntegerPlan::Windows(const std::vector<Facts>& in, bool has_vnni, int64_t lanes,
                                  int threads) const {
  constexpr double kMostSplitWords = 0.2;
  const Dot dot = has_vnni                                          ? Dot::kByteQuads
                  : ShareOfSplitWords(in, lanes) <= kMostSplitWords ? Dot::kModestQuads
                                                                    : Dot::kInt16Pairs;
  return WindowLayout::Of(geometry, dot, lanes,
                          /*converts=*/x_is_signed || dot == Dot::kInt16Pairs, Slices(threads));
}

int64_t IntegerPlan::depthwise_stretch() const {
  constexpr int64_t kCachedSums = 3072;
  const Geometry::Axis& width = geometry.axes[2];
  return std::min(RoundUp(CeilDiv(kCachedSums, columns() * width.stride), BlockPlan::kPixelsAtOnce),
                  width.output);
}

std::optional<IntegerPlan> IntegerPlan::Of(const Op& op, const std::vector<Facts>& in) {
  // A product of two bytes less their zero points is under 2^16, so so many fit in 31 bits.
  constexpr int64_t kDeepest = 1 << 15;
  QuantizedSteps steps(op, in);
  const std::optional<QuantizedProduct> product = steps.Product();
  const auto holds_bytes = [&](int operand) {
    return IsByte(in[operand].dtype()) || in[operand].dtype() == DType::kQI8;
  };
  if (!product || !holds_bytes(product->x.values) || !holds_bytes(product->w.values) ||
      product->depth() > kDeepest || !WindowLayout::Fits(product->geometry) ||
      !(steps.IsPerTensor(product->w) || steps.AreScalesAlong(*product, /*in_blocks=*/false)))
    return std::nullopt;
  return IntegerPlan{*product, in[product->x.values].dtype() != DType::kU8};
}

std::optional<IntegerWinogradPlan> IntegerWinogradPlan::Of(const Op& op,
                                                           const std::vector<Facts>& in) {
  // The kernel's sums are four times the true ones, and must still fit in 31 bits.
  constexpr int64_t kDeepest = 1 << 13;
  const std::optional<IntegerPlan> plan = IntegerPlan::Of(op, in);
  const auto suits = [](const Geometry::Axis& axis) {
    return axis.size == 3 && axis.stride == 1 && axis.dilation == 1;
  };
  if (!plan || plan->geometry.rank != 2 || plan->geometry.groups != 1 || plan->depth() > kDeepest ||
      !suits(plan->geometry.axes[1]) || !suits(plan->geometry.axes[2]))
    return std::nullopt;
  return IntegerWinogradPlan{*plan};
}

int64_t NarrowPlan::block_rows() const {
  constexpr int64_t kCachedFloats = 128 << 10;
  return std::min(RoundUp(std::clamp<int64_t>(kCachedFloats / depth(), 48, 192), 6), rows());
}

std::optional<NarrowPlan> NarrowPlan::Of(const Op& op, const std::vector<Facts>& in) {
  constexpr int64_t kWeightsInAWord = 8;
  const auto* composite = std::get_if<op::Composite>(&op);
  if (composite == nullptr || composite->kind != CompositeKind::kNarrowProduct) return std::nullopt;
  QuantizedSteps steps(op, in);
  const std::optional<QuantizedProduct> product = steps.Product();
  if (!product || in[product->x.values].dtype() != DType::kF32 ||
      in[product->w.values].shape().rank() != 2)
    return std::nullopt;
  const DType stored = in[product->w.values].dtype();
  if (IsHalf(stored) && product->depth() % kWeightsInAWord == 0)
    return NarrowPlan{*product, false, 16, product->depth()};
  if (product->w.zero < 0) return std::nullopt;
  const bool in_blocks =
      !steps.IsPerTensor(product->w) && steps.AreScalesAlong(*product, /*in_blocks=*/true);
  const Tensor& zeros = *in[product->w.zero].constant;
  const auto may_round = [](const Op& step) {
    return Holds<op::MatMul>(step) && std::get<op::MatMul>(step).may_round_a;
  };
  const NarrowPlan plan{
      *product, std::ranges::any_of(*composite->steps, may_round, &CompositeStep::op),
      IsNibble(stored) ? 4 : 8,
      in_blocks ? std::min(product->w.granularity.block, product->depth()) : product->depth(),
      !zeros.stripped() && !zeros.IsUniform()};
  const bool suits =
      (IsNibble(stored) || IsByte(stored)) && plan.block % kWeightsInAWord == 0 &&
      plan.depth() % kWeightsInAWord == 0 &&
      (in_blocks || steps.IsPerTensor(plan.w) || steps.AreScalesAlong(plan, /*in_blocks=*/false));
  return suits ? std::optional(plan) : std::nullopt;
}

}  // namespace grapnel
