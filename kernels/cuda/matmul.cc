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

}  // namespace

std::vector<Route> MatMulRoutes(const Task& task) {
  if (task.out[0].dtype == DType::kQI8) return {};
  MatMulCall call = CallOf(task);
  // The library steps through a batch evenly, so a factor has every matrix or one.
  const int64_t a_count = Product(BatchOf(task.InSizes(0))),
                b_count = Product(BatchOf(task.InSizes(1)));
  if ((a_count != 1 && a_count != call.batch) || (b_count != 1 && b_count != call.batch)) return {};
  call.a_stride = a_count == 1 ? 0 : call.m * call.k;
  call.b_stride = b_count == 1 ? 0 : call.k * call.n;
  if (b_count == 1 && !call.transpose_a) call.m *= std::exchange(call.batch, 1);

  const auto route = [&](bool fused) -> Route {
    return {
        absl::StrCat("cublaslt",
                     call.element == Element::kI8          ? " int8"
                     : call.result_element != call.element ? " to f32"
                                                           : "",
                     fused ? " fused" : ""),
        call,
        [element = call.element, fused](const Task& placed, const Engine& engine, Recipe& recipe) {
          const auto factor = [&](int operand) {
            return recipe.Staged(placed.In(operand), StridedView::Dense(placed.InSizes(operand)),
                                 element);
          };
          WriteCall(placed, engine, fused, {placed.Out(), factor(0), factor(1)}, recipe);
          FinishProduct(placed, placed.Out(), fused, recipe);
        }};
  };
  std::vector<Route> routes = {route(false)};
  const std::optional<LibraryEpilogue> epilogue = FusibleEpilogue(task);
  if (epilogue && !epilogue->side_scale && epilogue->scales == 0 &&
      (epilogue->activation == UnaryKind::kIdentity || epilogue->activation == UnaryKind::kRelu ||
       epilogue->activation == UnaryKind::kGeluTanh)) {
    call.epilogue = *epilogue;
    routes.push_back(route(true));
  }
  return routes;
}

void WriteDirectMatMul(const Task& task, Recipe& recipe) {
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
