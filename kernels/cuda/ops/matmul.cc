#include "absl/strings/str_cat.h"
#include "graph/op_traits.h"
#include "kernels/cuda/routes.h"

namespace grapnel::cuda {
namespace {

Ints BatchOf(const Ints& dims) { return {dims.begin(), dims.end() - 2}; }

MatMulCall CallOf(const Task& task) {
  const auto& product = std::get<op::MatMul>(task.op);
  const Ints y = task.OutSizes();
  return {.m = y.end()[-2],
          .n = y.back(),
          .k = task.InSizes(0).end()[-1 - product.transpose_a],
          .batch = Product(BatchOf(y)),
          .transpose_a = product.transpose_a,
          .transpose_b = product.transpose_b,
          .element = ProductElement(task),
          .result_element = task.Out().element,
          .allows_tf32 = task.math.precision != Precision::kFp32};
}

// Empty unless each factor has every matrix of the batch or one, since a library steps through a
// batch evenly. A batch that shares b becomes more rows.
std::optional<MatMulCall> LibraryCallOf(const Task& task) {
  if (task.out[0].dtype == DType::kQI8) return std::nullopt;
  MatMulCall call = CallOf(task);
  const int64_t a_count = Product(BatchOf(task.InSizes(0))),
                b_count = Product(BatchOf(task.InSizes(1)));
  if ((a_count != 1 && a_count != call.batch) || (b_count != 1 && b_count != call.batch))
    return std::nullopt;
  call.a_stride = a_count == 1 ? 0 : call.m * call.k;
  call.b_stride = b_count == 1 ? 0 : call.k * call.n;
  if (b_count == 1 && !call.transpose_a) call.m *= std::exchange(call.batch, 1);
  // Weights are kept a column at a time. Every route takes that form, so all sizes share it.
  call.transpose_b |= b_count == 1 && task.In(1).constant;
  return call;
}

// The factor in the type and the order that the call reads.
Slot FactorFor(const MatMulCall& call, const Task& task, int operand, Recipe& recipe) {
  const bool turns = operand == 1 && call.transpose_b != std::get<op::MatMul>(task.op).transpose_b;
  const StridedView view = turns ? StridedView::Dense({call.k, call.n}).Permuted({1, 0})
                                 : StridedView::Dense(task.InSizes(operand));
  return recipe.Staged(task.In(operand), view, call.element);
}

// Whether it multiplies rows of a by rows of b, in one matrix each.
bool IsRowsByRows(const MatMulCall& call) {
  return call.batch == 1 && !call.transpose_a && call.transpose_b;
}

Route MatMulRoute(std::string name, const MatMulCall& call, LibraryCall asked, bool fused) {
  return {std::move(name), std::move(asked),
          [call, fused](const Task& placed, const Engine& engine, Recipe& recipe) {
            WriteCall(placed, engine, fused,
                      {placed.Out(), FactorFor(call, placed, 0, recipe),
                       FactorFor(call, placed, 1, recipe)},
                      recipe);
            FinishProduct(placed, placed.Out(), fused, recipe);
          }};
}

// The rows are the pixels of one image.
ConvCall AsPointwiseConvolution(const MatMulCall& call) {
  return {.x = TensorLayout::ChannelsLast({1, call.k, call.m, 1}, call.element),
          .w = TensorLayout::ChannelsLast({call.n, call.k, 1, 1}, call.element),
          .y = TensorLayout::ChannelsLast({1, call.n, call.m, 1}, call.result_element),
          .strides = {1, 1},
          .dilations = {1, 1},
          .before = {0, 0},
          .after = {0, 0},
          .epilogue = call.epilogue,
          .allows_tf32 = call.allows_tf32};
}

bool WriteFewRows(const Task& task, Recipe& recipe) {
  if (!recipe.allows_fast || !HasFewRows(task)) return false;
  const MatMulCall call = *LibraryCallOf(task);
  std::vector<Slot> slots = AffineSlots(task, FactorFor(call, task, 0, recipe));
  slots.push_back(FactorFor(call, task, 1, recipe));
  recipe.Launch(
      FewRowsMatMul{static_cast<int>(call.m), static_cast<int>(call.k / kWide), AffineOf<1>(task)},
      task.Elements(), std::move(slots));
  return true;
}

}  // namespace

std::vector<Route> MatMulRoutes(const Task& task) {
  std::optional<MatMulCall> call = LibraryCallOf(task);
  if (!call) return {};
  const std::string name =
      absl::StrCat("cublaslt", call->element == Element::kI8           ? " int8"
                               : call->result_element != call->element ? " to f32"
                                                                       : "");
  std::vector<Route> routes = {MatMulRoute(name, *call, *call, /*fused=*/false)};
  const std::optional<LibraryEpilogue> epilogue = FusibleEpilogue(task);
  if (!epilogue) return routes;
  call->epilogue = *epilogue;
  if (epilogue->activation == UnaryKind::kIdentity || epilogue->activation == UnaryKind::kRelu ||
      epilogue->activation == UnaryKind::kGeluTanh) {
    routes.push_back(MatMulRoute(name + " fused", *call, *call, /*fused=*/true));
  } else if (IsRowsByRows(*call) && BytesOf(call->element) == 2 && !HasFewRows(task)) {
    // cuDNN fuses more activations than cuBLASLt, such as the exact GELU.
    routes.push_back(
        MatMulRoute("cudnn fused", *call, AsPointwiseConvolution(*call), /*fused=*/true));
  }
  return routes;
}

bool HasFewRows(const Task& task) {
  const std::optional<MatMulCall> call =
      Holds<op::MatMul>(task.op) ? LibraryCallOf(task) : std::nullopt;
  return call && IsRowsByRows(*call) && IsReal(call->element) &&
         call->m <= FewRowsMatMul::kMostRows && call->k % kWide == 0;
}

void WriteDirectMatMul(const Task& task, Recipe& recipe) {
  if (WriteFewRows(task, recipe)) return;
  const MatMulCall call = CallOf(task);
  if (call.result_element == Element::kI32) {
    return recipe.Launch(DirectByteMatMul{static_cast<int>(call.k), static_cast<int>(call.n)},
                         task.Elements(), {task.Out(), task.In(0), task.In(1)});
  }
  const auto starts = [&](int operand, int64_t matrix, int64_t row_stride, int64_t column_stride) {
    StridedView view =
        StridedView::Broadcasting(BatchOf(task.InSizes(operand)), BatchOf(task.OutSizes()));
    for (int64_t& stride : view.strides) stride *= matrix;
    view.dims = task.OutSizes();
    view.strides.insert(view.strides.end(), {row_stride, column_stride});
    return view;
  };
  const DirectMatMul kernel{
      recipe.WalkOf({starts(0, call.m * call.k, call.transpose_a ? 1 : call.k, 0),
                     starts(1, call.k * call.n, 0, call.transpose_b ? call.k : 1)}),
      static_cast<int>(call.k), static_cast<int>(call.transpose_a ? call.m : 1),
      static_cast<int>(call.transpose_b ? 1 : call.n)};
  const Slot core = IsFused(task.op) ? CoreSlot(task, Element::kF32, recipe) : task.Out();
  recipe.Launch(kernel, task.Elements(), {core, task.In(0), task.In(1)});
  FinishProduct(task, core, /*fused=*/false, recipe);
}

}  // namespace grapnel::cuda
