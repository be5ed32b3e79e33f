// The experimental ops that left the standard at opset 10, which older exporters wrote. Each is
// spelled in ops that can be written, so that its body can take its place in a later opset.
#include "formats/onnx/call.h"

namespace grapnel::onnx {
namespace {

// x * scale + a bias for each channel
Results ImageScaler(Call& call) {
  const Expr y = call.In(0) * call.Float("scale", 1);
  const ox::AttributeProto* bias = call.Find("bias");
  if (bias == nullptr) return call.Give(y);
  return call.Give(
      y + call.Constant("bias", Tensor::FromReals(call.dtype(), {bias->floats_size(), 1, 1},
                                                  {bias->floats().begin(), bias->floats().end()})));
}

// alpha * f(beta * x)
Row Stretched(UnaryKind kind) {
  return {
      1, [kind](Call& call) {
        return call.Give((call.In(0) * call.Float("beta", 1)).Map(kind) * call.Float("alpha", 1));
      }};
}

}  // namespace

void AddWithdrawnRows(Rows& rows) {
  rows["Affine"] = {1, [](Call& call) {
                      return call.Give(call.In(0) * call.Float("alpha", 1) + call.Float("beta", 0));
                    }};
  rows["Scale"] = {1, [](Call& call) { return call.Give(call.In(0) * call.Float("scale", 1)); }};
  rows["ImageScaler"] = {1, ImageScaler};
  rows["ScaledTanh"] = Stretched(UnaryKind::kTanh);
  rows["ParametricSoftplus"] = Stretched(UnaryKind::kSoftplus);
  rows["DynamicSlice"] = Row(rows.at("Slice"));
}

}  // namespace grapnel::onnx
