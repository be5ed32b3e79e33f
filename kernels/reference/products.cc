#include "graph/addressing/geometry.h"
#include "kernels/reference/families.h"

namespace grapnel::reference {
namespace {

// Calls visit(x index, w index, y index) for each multiply-accumulate of a convolution. A depthwise
// filter has the memory layout of an HWIO one with one input channel per group.
void ForEachProduct(const Geometry& geometry, auto visit) {
  const int64_t inputs = geometry.in_channels / geometry.groups,
                outputs = geometry.out_channels / geometry.groups;
  for (int64_t n = 0; n < geometry.batch; ++n) {
    for (int64_t output_pixel = 0; output_pixel < geometry.output_pixels(); ++output_pixel) {
      const int64_t y = (n * geometry.output_pixels() + output_pixel) * geometry.out_channels;
      geometry.ForEachTap(output_pixel, [&](int64_t tap, int64_t pixel) {
        const int64_t x = (n * geometry.input_pixels() + pixel) * geometry.in_channels;
        for (int64_t c = 0; c < geometry.in_channels; ++c) {
          const int64_t w = (tap * inputs + c % inputs) * geometry.out_channels,
                        first = c / inputs * outputs;
          for (int64_t k = first; k < first + outputs; ++k) visit(x + c, w + k, y + k);
        }
      });
    }
  }
}

struct ProductKernels : Call {
  Evaluated Finish(Reals core) const {
    ASSIGN_OR_RETURN(Tensor y, ApplyEpilogue(*this, std::move(core)));
    return Tensors{y};
  }

  template <typename T>
  std::vector<T> Multiply(const op::MatMul& product, const std::vector<T>& a,
                          const std::vector<T>& b) const {
    using Wrapping = std::conditional_t<std::is_integral_v<T>, uint64_t, T>;
    const auto batch_of = [](const Ints& dims) { return Ints(dims.begin(), dims.end() - 2); };
    const Ints dims = OutSizes();
    const int64_t rows = dims.end()[-2], columns = dims.back(),
                  depth = in[0].dims().end()[-1 - product.transpose_a];
    const StridedView left = StridedView::Broadcasting(batch_of(in[0].dims()), batch_of(dims));
    const StridedView right = StridedView::Broadcasting(batch_of(in[1].dims()), batch_of(dims));
    std::vector<T> y(OutElements());
    for (int64_t i = 0; i < std::ssize(y); ++i) {
      const int64_t batch = i / columns / rows, m = i / columns % rows, n = i % columns;
      const T* x = a.data() + left.At(batch) * rows * depth;
      const T* w = b.data() + right.At(batch) * depth * columns;
      Wrapping sum = 0;
      for (int64_t k = 0; k < depth; ++k) {
        sum += static_cast<Wrapping>(x[product.transpose_a ? k * rows + m : m * depth + k]) *
               static_cast<Wrapping>(w[product.transpose_b ? n * depth + k : k * columns + n]);
      }
      y[i] = sum;
    }
    return y;
  }
  Evaluated operator()(const op::MatMul& product) const {
    if (IsFloat(in[0].dtype())) return Finish(Multiply(product, in[0].ToReals(), in[1].ToReals()));
    return Tensors{Make(Multiply(product, in[0].ToInts(), in[1].ToInts()))};
  }
  Evaluated operator()(const op::Conv& conv) const {
    const Reals x = in[0].ToReals(), w = in[1].ToReals();
    Reals y(OutElements());
    ForEachProduct(Geometry::OfConv(conv.window, conv.filter, in[0].dims(), in[1].dims()),
                   [&](int64_t i, int64_t j, int64_t k) { y[k] += x[i] * w[j]; });
    if (!conv.moments) return Finish(std::move(y));
    const auto [mean, variance] = ChannelMoments(y, OutElements(1));
    return Tensors{Make(y), Make(mean, 1), Make(variance, 2)};
  }
  Evaluated operator()(const op::ConvBackpropInput& conv) const {
    const Reals w = in[1].ToReals(), dy = in[2].ToReals();
    Reals dx(OutElements());
    ForEachProduct(Geometry::OfConv(conv.window, conv.filter, out[0].shape, in[1].dims()),
                   [&](int64_t i, int64_t j, int64_t k) { dx[i] += dy[k] * w[j]; });
    return Finish(std::move(dx));
  }
  Evaluated operator()(const op::ConvBackpropFilter& conv) const {
    const Reals x = in[0].ToReals(), dy = in[2].ToReals();
    Reals dw(OutElements());
    ForEachProduct(Geometry::OfConv(conv.window, conv.filter, in[0].dims(), out[0].shape),
                   [&](int64_t i, int64_t j, int64_t k) { dw[j] += x[i] * dy[k]; });
    if (!conv.bias_grad) return Tensors{Make(dw)};
    Reals dbias(OutElements(1));
    for (size_t k = 0; k < dy.size(); ++k) dbias[k % dbias.size()] += dy[k];
    return Tensors{Make(dw), Make(dbias, 1)};
  }
};

}  // namespace

std::optional<Evaluated> Products(const Call& call) {
  return VisitIfHandled<Evaluated>(ProductKernels{call}, call.op);
}

}  // namespace grapnel::reference
