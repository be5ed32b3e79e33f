// The products into which ONNX Runtime's optimizer has fused their neighbours.
#include <array>

#include "absl/strings/match.h"
#include "absl/strings/strip.h"
#include "formats/onnx/attributes.h"
#include "formats/onnx/call.h"

namespace grapnel::onnx {
namespace {

// `activation` has the attributes of the op that the node names.
Results Activated(Call& call, Value* y, const ox::NodeProto& activation) {
  constexpr std::string_view kActivations =
      " Clip Elu HardSigmoid HardSwish LeakyRelu ParametricSoftplus Relu ScaledTanh Selu Sigmoid "
      "Softplus Softsign Tanh ThresholdedRelu ";
  const std::string name = call.Text("activation", "");
  if (name.empty()) return call.Give(y);
  if (!absl::StrContains(kActivations, " " + name + " ") || !AllRows().contains(name))
    return Unsupported("this activation");
  return call.Delegate(name, {y}, &activation);
}

// activation(conv(x, w) + bias + side)
Results FusedConv(Call& call) {
  ASSIGN_OR_RETURN(const Values sums, call.Delegate("Conv", {call.In(0), call.In(1), call.In(2)}));
  const auto names = call.Text("activation", "") == "Clip" ? std::array{"min", "max"}
                                                           : std::array{"alpha", "beta"};
  const ox::AttributeProto* parameters = call.Find("activation_params");
  ox::NodeProto activation;
  for (int i = 0; parameters != nullptr && i < parameters->floats_size(); ++i) {
    if (i == std::ssize(names)) return Invalid("its activation has too many parameters");
    SetFloat(activation, names[i], parameters->floats(i));
  }
  return Activated(call, call[3] != nullptr ? call.Of(sums[0]) + call[3] : sums[0], activation);
}

Results FusedGemm(Call& call) {
  ASSIGN_OR_RETURN(const Values sums, call.Delegate("Gemm", {call.In(0), call.In(1), call.In(2)}));
  ox::NodeProto activation;
  for (const ox::AttributeProto& attribute : call.node().attribute()) {
    std::string_view name = attribute.name();
    if (absl::ConsumePrefix(&name, "activation_"))
      (*activation.add_attribute() = *call.Find(attribute.name())).set_name(name);
  }
  return Activated(call, sums[0], activation);
}

// A factor with a transposed batch has its rows on the first axis. A vector is never transposed.
Results FusedMatMul(Call& call) {
  const auto factor = [&](int operand, std::string_view moves_batch) {
    const Expr x = call.In(operand);
    return call.Int(moves_batch, 0) != 0 && x.Rank() > 2 ? x.MoveAxis(0, -2) : x;
  };
  Expr a = factor(0, "transBatchA"), b = factor(1, "transBatchB");
  const op::MatMul product{false, call.Int("transA", 0) != 0 && a.Rank() > 1,
                           call.Int("transB", 0) != 0 && b.Rank() > 1};
  const float alpha = call.Float("alpha", 1);
  if (a.Rank() > 1 && b.Rank() > 1) return call.Give(a.Then(product, {b}) * alpha);
  if (product.transpose_a) a = a.MoveAxis(-1, -2);
  if (product.transpose_b) b = b.MoveAxis(-1, -2);
  return call.Give(ProductOfAnyRank(a, b) * alpha);
}

}  // namespace

void AddFusedRows(Rows& rows) {
  rows.insert({{"com.microsoft.FusedConv", {2, FusedConv}},
               {"com.microsoft.FusedGemm", {2, FusedGemm}},
               {"com.microsoft.FusedMatMul", {2, FusedMatMul}},
               {"com.microsoft.TransposeMatMul", {2, FusedMatMul}}});
}

}  // namespace grapnel::onnx
