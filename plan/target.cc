#include "plan/target.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "base/enum_names.h"
#include "graph/op_traits.h"

namespace grapnel {
namespace {

std::optional<std::string> StandardRefusal(const Dialect& dialect, const Op& op) {
  if (IsFused(op)) {
    if (!dialect.fuses_epilogues || !Holds<op::Conv, op::MatMul>(op))
      return "standard ops have no such fusion";
    const Epilogue& epilogue = *EpilogueOf(op);
    if (epilogue.scale || epilogue.side_scale) return "the format's runtime fuses no scale";
    return std::nullopt;
  }
  const Window* window = WindowOf(op);
  if (window == nullptr) return std::nullopt;
  const auto* conv = std::get_if<op::Conv>(&op);
  const bool is_planar_conv = conv != nullptr && window->rank() == 2;
  if (window->padding == Padding::kExplicit && !dialect.pads_any_window && !is_planar_conv)
    return "not every runtime of the format takes explicit padding on this op";
  if (conv != nullptr && std::ranges::max(window->dilations) > 1 && !dialect.dilates_any_filter &&
      (!is_planar_conv || conv->filter == FilterLayout::kDepthwise))
    return "not every runtime of the format can dilate this convolution";
  return std::nullopt;
}

}  // namespace

std::optional<std::string> Refusal(Target target, const Dialect& dialect, const Op& op,
                                   DType dtype) {
  if (IsFused(op) && dtype != DType::kF32)
    return absl::StrCat("there is no fused kernel for ", NameOf(dtype));
  return target == Target::kStandard ? StandardRefusal(dialect, op) : std::nullopt;
}

}  // namespace grapnel
