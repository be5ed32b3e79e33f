#include "workflows/planning/single_op.h"

#include <algorithm>

#include "base/status.h"
#include "base/text.h"
#include "costs/gpu/gpu_terms.h"
#include "graph/infer.h"
#include "graph/standard_bodies.h"
#include "workflows/price.h"
#include "workflows/runtimes.h"

namespace grapnel {
namespace {

struct OpCall {
  Op op;
  std::vector<Facts> in;
  CardSetting setting;
};

Facts Floats(const Ints& dims) { return {Type{DType::kF32, Dims(dims.begin(), dims.end())}}; }
Facts Number(double value) { return Facts::Of(Tensor::Scalar(DType::kF32, value)); }

absl::StatusOr<OpCall> NormCall(const OpText& text, const std::vector<Facts>& in) {
  if (in.size() != 1 || in[0].shape().rank() < 1)
    return Invalid("it takes one operand, and normalizes its last axis");
  if (!text.attributes.empty())
    return Invalid("it has no attribute ", Quoted(text.attributes[0].first));
  const Ints dims = in[0].shape().sizes();
  const Facts row = Floats({dims.back()});
  return OpCall{NormBody{.centers = text.name == "layer_norm"}.ToOp(),
                {Floats(dims), Facts::Of(Tensor::Indices({-1})), Number(1e-5), row, row}};
}

// The heads that share their keys get an axis of their own, along which the keys are broadcast.
absl::StatusOr<OpCall> AttentionCall(const OpText& text, const std::vector<Facts>& in,
                                     const Device& device) {
  bool is_causal = false;
  for (const auto& [name, value] : text.attributes) {
    if (name != "causal") return Invalid("it has no attribute ", Quoted(name));
    if (value != "true" && value != "false")
      return Invalid("attribute causal cannot be ", Quoted(value));
    is_causal = value == "true";
  }
  if (in.size() != 3 || std::ranges::any_of(in, [](const Facts& operand) {
        return operand.shape().rank() != 4 || operand.shape().elements() == 0;
      }))
    return Invalid("it takes queries, keys and values, each as [batch, heads, length, depth]");
  const Ints q = in[0].shape().sizes(), k = in[1].shape().sizes(), v = in[2].shape().sizes();
  if (q[0] != k[0] || q[1] % k[1] != 0 || q[3] != k[3] ||
      !std::equal(k.begin(), k.end() - 1, v.begin()))
    return Invalid("the queries ", in[0].shape().ToString(), ", keys ", in[1].shape().ToString(),
                   " and values ", in[2].shape().ToString(), " do not fit each other");
  const Facts same = Facts::Of(Tensor::Indices({0, 1, 2, 3, 4}));
  // A card's kernel is told of the triangle, and the CPU's reads it as a mask.
  const bool reads_mask = is_causal && !device.card;
  OpCall call{AttentionBody{.adds_bias = reads_mask}.ToOp(),
              {Floats({q[0], k[1], q[1] / k[1], q[2], q[3]}), Floats({k[0], k[1], 1, k[2], k[3]}),
               Floats({v[0], v[1], 1, v[2], v[3]}), same,
               Facts::Of(Tensor::Indices({0, 1, 2, 4, 3})), same, same, Number(0.125)},
              {.is_causal = is_causal}};
  if (reads_mask) call.in.push_back(Floats({q[2], k[2]}));
  return call;
}

// The standard bodies are spelled in f32, so on a card narrower operands set the precision instead.
absl::StatusOr<OpCall> LayerCall(const OpText& text, const std::vector<Facts>& in, Device& device) {
  for (const Facts& operand : in) {
    if (!operand.type.is_static()) return Invalid("it needs every operand's sizes");
    if (operand.dtype() == DType::kF32) continue;
    if (!IsHalf(operand.dtype()) || !device.card)
      return Invalid("its operands are f32, or on a card also f16 or bf16");
    StoreHalves(operand.dtype() == DType::kBf16 ? Precision::kBf16 : Precision::kFp16, device);
  }
  return text.name == "attention" ? AttentionCall(text, in, device) : NormCall(text, in);
}

}  // namespace

absl::StatusOr<Cost> PriceOp(OpText text, std::vector<Facts> in, const Device& given) {
  ASSIGN_OR_RETURN(Device device, AsPriced(given, {}));
  if (device.runtime == Runtime::kGrapnel) device.runtime.reset();
  OpCall call;
  if (text.name == "attention" || text.name == "layer_norm" || text.name == "rms_norm") {
    ASSIGN_OR_RETURN(call, LayerCall(text, in, device));
    // These stay in 16 bits where products with weights are narrower.
    if (device.card && device.precision > Precision::kBf16) device.precision = Precision::kFp16;
  } else {
    ASSIGN_OR_RETURN(call.op, FromPublicText(std::move(text)));
    call.in = std::move(in);
  }
  ASSIGN_OR_RETURN(const std::vector<Facts> inferred, Infer(call.op, Operands(call.in)));
  const std::vector<Type> out = TypesOf(inferred);
  if (!std::ranges::all_of(TypesOf(call.in), &Type::is_static) ||
      !std::ranges::all_of(out, &Type::is_static))
    return Invalid(
        "it needs every operand's sizes, and the values of those that give sizes or axes");
  // A filter is packed once, as in a model.
  if (Holds<op::Conv, op::ConvBackpropInput, op::MatMul>(call.op) && !call.in[1].constant)
    call.in[1].constant.emplace();
  const Query query{.op = call.op, .in = call.in, .out = out, .setting = call.setting};
  Cost cost = Estimator(device, Estimator::kLeaveUnpriced).Price(query);
  RETURN_IF_ERROR(CheckCountable(cost.work));
  if (device.card && cost.work.bytes > 0)
    cost.work.bytes = WholeBytes(BytesOnCard(query, cost.work, device));
  return cost;
}

}  // namespace grapnel
