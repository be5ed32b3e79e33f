#include "graph/op_traits.h"

#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "base/enum_names.h"
#include "base/overloaded.h"

namespace grapnel {
namespace {

template <typename SomeOp>
auto LayoutField(SomeOp& op) {
  using Pointer = std::conditional_t<std::is_const_v<SomeOp>, const Layout*, Layout*>;
  return std::visit(
      [](auto& typed) -> Pointer {
        if constexpr (requires { typed.window; }) return &typed.window.layout;
        if constexpr (requires { typed.layout; }) return &typed.layout;
        return nullptr;
      },
      op);
}

template <typename Kind>
bool HasStep(const op::Composite& composite) {
  return composite.steps && std::ranges::any_of(*composite.steps, Holds<Kind>, &CompositeStep::op);
}

std::string CoreName(const Op& op) {
  if (const op::Verbatim* verbatim = VerbatimOf(op)) return verbatim->name;
  return std::visit(
      Overloaded{
          [](const op::Composite& composite) -> std::string {
            if (composite.kind == CompositeKind::kChain) return "elementwise";
            if (composite.kind == CompositeKind::kBlock) return "conv_block";
            if (composite.kind == CompositeKind::kNarrowProduct)
              return HasStep<op::Experts>(composite) ? "narrow_experts" : "narrow_matmul";
            if (composite.kind == CompositeKind::kGatedProduct) return "gated_matmul";
            if (composite.kind == CompositeKind::kBf16Product)
              return HasStep<op::Conv>(composite) ? "conv" : "matmul";
            if (composite.kind == CompositeKind::kIntegerProduct)
              return HasStep<op::Conv>(composite) ? "integer_conv" : "integer_matmul";
            return composite.kind == CompositeKind::kPrologue ? "conv"
                                                              : std::string(NameOf(composite.kind));
          },
          [](const op::Pool& pool) { return absl::StrCat(pool.average ? "avg" : "max", "_pool"); },
          [](const op::PoolGrad& pool) {
            return absl::StrCat(pool.average ? "avg" : "max", "_pool_grad");
          },
          [](const auto& typed) {
            if constexpr (requires { typed.kind; }) return std::string(NameOf(typed.kind));
            if constexpr (requires { typed.filter; }) {
              if (typed.filter == FilterLayout::kDepthwise) {
                return absl::StrCat("depthwise_", typed.kName);
              }
            }
            return std::string(typed.kName);
          }},
      op);
}

}  // namespace

const Epilogue* EpilogueOf(const Op& op) {
  return std::visit(
      [](const auto& typed) -> const Epilogue* {
        if constexpr (requires { typed.epilogue; }) return &typed.epilogue;
        return nullptr;
      },
      op);
}

Epilogue* EpilogueOf(Op& op) { return const_cast<Epilogue*>(EpilogueOf(std::as_const(op))); }

EpilogueOperands LocateEpilogue(const Op& op, size_t operand_count) {
  const Epilogue* epilogue = EpilogueOf(op);
  EpilogueOperands at{.first = static_cast<int>(operand_count)};
  if (epilogue == nullptr) return at;
  int next = at.first -= epilogue->operand_count();
  if (epilogue->bias) at.bias = next++;
  if (epilogue->side) at.side = next++;
  if (epilogue->scale) at.scale = next++;
  if (epilogue->side_scale) at.side_scale = next;
  return at;
}

bool GivesMoments(const Op& op) {
  const auto* conv = std::get_if<op::Conv>(&op);
  return conv != nullptr && conv->moments;
}

bool IsFused(const Op& op) {
  if (Holds<op::Composite>(op) || GivesMoments(op)) return true;
  if (const auto* grad = std::get_if<op::BatchNormGrad>(&op)) return grad->relu;
  if (const auto* grad = std::get_if<op::ConvBackpropFilter>(&op)) return grad->bias_grad;
  const Epilogue* epilogue = EpilogueOf(op);
  return epilogue != nullptr && !epilogue->empty();
}

Role RoleOf(const Op& op) {
  const auto* opaque = std::get_if<op::Opaque>(&op);
  return opaque != nullptr ? opaque->role : Role::kNone;
}

bool MayHaveEffects(const Op& op) {
  const op::Verbatim* verbatim = VerbatimOf(op);
  return verbatim != nullptr ? !verbatim->pure : Holds<op::Random>(op);
}

op::Search* SearchOf(Op& op) {
  return std::visit(
      Overloaded{[](std::derived_from<op::Search> auto& search) -> op::Search* { return &search; },
                 [](auto&) -> op::Search* { return nullptr; }},
      op);
}

bool IsRunnableFlow(const Op& op) {
  return Holds<op::If, op::While>(op) && VerbatimOf(op)->payload.empty();
}

bool IsFree(const Op& op) {
  const Role role = RoleOf(op);
  const Access access = AccessOf(op);
  return access == Access::kNone || access == Access::kView || Routes(role) ||
         role == Role::kVariable || role == Role::kTrigger;
}

std::vector<std::string> SizeNames(const op::Input& input) {
  std::vector<std::string> names = absl::StrSplit(input.size_names, ',');
  names.resize(std::max(input.type.shape.rank(), 0));
  return names;
}

const Window* WindowOf(const Op& op) {
  return std::visit(
      [](const auto& typed) -> const Window* {
        if constexpr (requires { typed.window; }) return &typed.window;
        return nullptr;
      },
      op);
}

Layout LayoutOf(const Op& op) {
  const Layout* layout = LayoutField(op);
  return layout != nullptr ? *layout : Layout::kChannelsLast;
}

std::optional<ChannelsLastForm> ToChannelsLast(const Op& op, size_t operand_count) {
  const auto* conv = std::get_if<op::Conv>(&op);
  const bool converts_filter = conv != nullptr && (conv->filter == FilterLayout::kOihw ||
                                                   conv->filter == FilterLayout::kPacked4);
  if (LayoutOf(op) == Layout::kChannelsLast && !converts_filter) return std::nullopt;

  ChannelsLastForm form{.op = op, .image_operands = {0}, .image_outputs = {0}};
  *LayoutField(form.op) = Layout::kChannelsLast;
  if (converts_filter) {
    form.filter_operand = 1;
    form.filter = std::exchange(std::get<op::Conv>(form.op).filter, FilterLayout::kHwio);
  }
  std::visit(Overloaded{[&](const op::BiasGrad&) { form.image_outputs = {}; },
                        [&](const op::ConvBackpropInput&) {
                          form.image_operands = {2};
                          form.image_shape_operand = 0;
                        },
                        [&](const op::ConvBackpropFilter&) {
                          form.image_operands = {0, 2};
                          form.image_outputs = {};
                        },
                        [&](const op::PoolGrad& grad) {
                          form.image_operands =
                              grad.average ? std::vector{1} : std::vector{0, 1, 2};
                          if (grad.average) form.image_shape_operand = 0;
                        },
                        [&](const op::BatchNormGrad& grad) {
                          form.image_operands = {0, 1};
                          if (grad.relu) form.image_operands.push_back(operand_count - 1);
                          if (grad.emits_masked) form.image_outputs.push_back(grad.kMaskedOutput);
                        },
                        [](const auto&) {}},
             op);
  const int side = LocateEpilogue(op, operand_count).side;
  if (side >= 0) form.image_operands.push_back(side);
  return form;
}

std::string OpName(const Op& op) { return absl::StrCat(IsFused(op) ? "fused_" : "", CoreName(op)); }

std::string OpSummary(const Op& op) {
  std::string summary = CoreName(op);
  if (!IsFused(op)) return summary;
  if (const auto* composite = std::get_if<op::Composite>(&op)) {
    if (summary == NameOf(composite->kind)) return summary;  // Its name says it all.
    return absl::StrJoin(*composite->steps, ">", [](std::string* text, const CompositeStep& step) {
      *text += OpSummary(step.op);
    });
  }
  if (GivesMoments(op)) return summary + "+moments";
  if (Holds<op::BatchNormGrad>(op)) return "relu_grad+" + summary;
  if (Holds<op::ConvBackpropFilter>(op)) return summary + "+bias_grad";
  const Epilogue& epilogue = *EpilogueOf(op);
  if (epilogue.scale) summary += "+scale";
  if (epilogue.bias) summary += "+bias";
  if (epilogue.side) summary += epilogue.side_scale ? "+scaled_side" : "+side";
  if (epilogue.activation != UnaryKind::kIdentity) {
    absl::StrAppend(&summary, "+", NameOf(epilogue.activation));
  }
  return summary;
}

}  // namespace grapnel
