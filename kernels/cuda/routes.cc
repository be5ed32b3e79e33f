#include "kernels/cuda/routes.h"

#include <algorithm>

#include "base/status.h"
#include "graph/op_traits.h"

namespace grapnel::cuda {

EngineList Route::Engines(Gpu& gpu, const StoredEngine& only) const {
  if (!preceding_call) return gpu.Engines(call, only);
  EngineList preceding = gpu.Engines(*preceding_call, {});
  if (preceding.engines.empty()) return preceding;
  const Engine& first = preceding.engines.front();
  EngineList list = gpu.Engines(call, only);
  for (Engine& engine : list.engines) {
    engine.workspace_bytes = std::max(engine.workspace_bytes, first.workspace_bytes);
    engine.enqueue = [before = first.enqueue, own = engine.enqueue](const Arguments& arguments) {
      RETURN_IF_ERROR(before(arguments));
      return own(arguments);
    };
  }
  return list;
}

std::vector<Route> RoutesOf(const Task& task) {
  if (IsAttention(task.op)) return AttentionRoutes(task);
  if (IsNorm(task.op)) return NormRoutes(task);
  return Holds<op::MatMul>(task.op) ? MatMulRoutes(task) : ConvolutionRoutes(task);
}

Element ProductElement(const Task& task) {
  if (task.out[0].dtype == DType::kQI8 || task.in[0].dtype() == DType::kI8) return Element::kI8;
  if (task.out[0].dtype == DType::kF16 || task.math.precision == Precision::kFp16)
    return Element::kF16;
  return task.math.precision == Precision::kBf16 ? Element::kBF16 : Element::kF32;
}

bool MustKeepNan(const Task& task, UnaryKind activation) {
  return task.math.precision == Precision::kFp32 && activation != UnaryKind::kIdentity;
}

// Those that nvidia/cudnn_graph.h has a pointwise mode for, and cuBLASLt's GELU.
static bool IsLibraryActivation(const Op& op, UnaryKind kind) {
  using enum UnaryKind;
  return IsClamp(kind) || kind == kLeakyRelu || kind == kElu || kind == kSigmoid || kind == kTanh ||
         kind == kSwish || kind == kGelu || (kind == kGeluTanh && Holds<op::MatMul>(op));
}

// The libraries add the side input before the bias. Exchanging the two changes a result by a
// rounding of the bias, which is under 10^-5 if that is a constant of at most 256.
static bool MayAddBiasLast(const Facts& bias) {
  constexpr double kMostBias = 256;
  return bias.constant && !bias.constant->stripped() &&
         std::ranges::all_of(bias.constant->ToReals(),
                             [](double value) { return std::abs(value) <= kMostBias; });
}

std::optional<LibraryEpilogue> FusibleEpilogue(const Task& task) {
  const Epilogue* epilogue = EpilogueOf(task.op);
  // A quantized result depends on the order of the epilogue's steps, which engines do not promise.
  if (epilogue == nullptr || epilogue->empty() || task.out[0].dtype == DType::kQI8 ||
      !IsLibraryActivation(task.op, epilogue->activation)) {
    return std::nullopt;
  }
  // cuDNN's older fused call takes its scales from the host's memory, and ours are on the card.
  if (epilogue->scale || epilogue->side_scale) return std::nullopt;
  // The tuner shows it by planting both in the bias, and needs other channels to check the sums.
  if (MustKeepNan(task, epilogue->activation) && (!epilogue->bias || task.Channels() <= 2))
    return std::nullopt;
  const EpilogueOperands at = LocateEpilogue(task.op, task.in.size());
  if (epilogue->bias && epilogue->side && !epilogue->bias_last && !MayAddBiasLast(task.in[at.bias]))
    return std::nullopt;
  // A convolution would take it in 16 bits, and the plan had a reason to keep it in 32.
  if (epilogue->side && !Holds<op::MatMul>(task.op) &&
      BytesOf(task.In(at.side).element) > BytesOf(ProductElement(task)) &&
      task.Out().element == Element::kF32)
    return std::nullopt;
  return LibraryEpilogue{.bias = epilogue->bias,
                         .side = epilogue->side,
                         .activation = epilogue->activation,
                         .alpha = epilogue->alpha};
}

void WriteCall(const Task& task, const Engine& engine, bool fused, std::vector<Slot> slots,
               Recipe& recipe) {
  const auto staged = [&](int operand, Element element) {
    return operand < 0 ? Slot()
                       : recipe.Staged(task.In(operand), StridedView::Dense(task.InSizes(operand)),
                                       element);
  };
  const EpilogueOperands at = fused ? LocateEpilogue(task.op, task.in.size()) : EpilogueOperands();
  const Element element = slots[kResult].element;
  slots.insert(slots.end(), {staged(at.bias, element), staged(at.side, element)});
  recipe.Call(engine, std::move(slots));
}

Slot CoreSlot(const Task& task, Element element, Recipe& recipe) {
  return task.Out().element == element ? task.Out() : recipe.Temporary(task.Elements(), element);
}

void FinishProduct(const Task& task, Slot core, bool fused, Recipe& recipe) {
  const Epilogue* epilogue = EpilogueOf(task.op);
  if (epilogue != nullptr && !epilogue->empty() && !fused) {
    WriteEpilogue(task, core, recipe);
  } else if (core.element != task.Out().element) {
    const StridedView flat = StridedView::Dense({task.Elements()});
    recipe.CopyView(task.Out(), flat, core, flat);
  }
  if (task.out.size() == 2) {  // The bias gradient beside a filter's.
    WriteReduce(task.Out(1), task.In(2), ReduceKind::kSum,
                {1, Product(task.InSizes(2)) / task.Elements(1), task.Elements(1)}, recipe);
  }
}

}  // namespace grapnel::cuda
