#ifndef GRAPNEL_GRAPH_DESCRIPTORS_NETWORK_H_
#define GRAPNEL_GRAPH_DESCRIPTORS_NETWORK_H_

#include <algorithm>

#include "graph/addressing/geometry.h"
#include "graph/descriptors/descriptor.h"
#include "graph/op_traits.h"

// Products, sliding windows and normalization.

namespace grapnel::descriptors {

inline absl::Status CheckGradient(const Shape& gradient, const Shape& output) {
  if (!gradient.Contradicts(output)) return absl::OkStatus();
  return Invalid("the gradient is ", gradient.ToString(), ", but the forward op gives ",
                 output.ToString());
}

inline absl::Status CheckPlainLayouts(const Window& window,
                                      FilterLayout filter = FilterLayout::kHwio) {
  const bool plain = filter == FilterLayout::kHwio || filter == FilterLayout::kDepthwise;
  return plain && window.layout != Layout::kPacked4 ? absl::OkStatus() : Unsupported("this layout");
}

inline absl::StatusOr<Shape> PoolShape(const OneOf<op::Pool, op::PoolGrad> auto& pool,
                                       const Shape& input) {
  RETURN_IF_ERROR(CheckPlainLayouts(pool.window));
  ASSIGN_OR_RETURN(const ImageShape output, Slide(pool.window, input, Shape(pool.size).dims()));
  return output.In(pool.window.layout);
}

inline absl::StatusOr<Shape> DilationShape(const Window& window, const Shape& input,
                                           const Shape& filter) {
  if (window.layout != Layout::kChannelsLast) return Unsupported("this layout");
  ASSIGN_OR_RETURN(const Shape taps,
                   Expect("the filter", filter, Shape::OfRank(window.rank() + 1)));
  ASSIGN_OR_RETURN(const ImageShape output,
                   Slide(window, input, {taps.dims().begin(), taps.dims().end() - 1}));
  if (const Dim channels = taps.dims().back(); channels.Contradicts(output.channels)) {
    return Invalid("the image has ", output.channels.value(), " channels, but the filter takes ",
                   channels.value());
  }
  return output.In(window.layout);
}

// The image that an index vector describes, completed to the window's rank.
inline absl::StatusOr<Shape> ListedImage(const Shape& listed, const Window& window) {
  RETURN_IF_ERROR(listed.Validate());
  ASSIGN_OR_RETURN(const ImageShape image, ImageShape::Of(listed, window));
  return image.In(window.layout);
}

// The vector of one number per channel, checked against operands [first, last).
inline absl::StatusOr<Facts> PerChannel(const Operands& in, const Shape& image, Layout layout,
                                        int first, int last) {
  if (layout == Layout::kPacked4) return Unsupported("this layout");
  if (image.ranked() && image.rank() < 2)
    return Invalid("shape ", image.ToString(), " has no channel axis");
  Shape vector = Shape::Vector(image[ChannelAxis(layout, image.rank())]);
  for (int i = first; i < last; ++i) {
    ASSIGN_OR_RETURN(vector, Expect(absl::StrCat("operand ", i), in[i].shape(), vector));
  }
  return Facts{{in[first].dtype(), vector}};
}

// Each element of the forward output reads one output channel's share of the filter.
int64_t ConvMacs(const auto& conv, const Type& filter, const Type& forward_output) {
  // An assumed size may not suit a packed filter.
  const auto sizes = FilterShape::Of(filter.shape, conv.filter, conv.window.rank());
  const int64_t outputs = sizes.ok() ? sizes->outputs.value() : 0;
  return outputs == 0 ? 0 : Per(forward_output, filter.shape.elements().value() / outputs);
}

inline int64_t TapsOf(const Shape& filter) { return Product(filter.sizes(), 0, filter.rank() - 1); }

template <>
struct Descriptor<op::MatMul> : Computation<op::MatMul> {
  Letters Signature() const { return op.epilogue.empty() ? "NN" : "FF"; }
  Inferred Infer() const {
    const Shape required = op.matrices ? Shape::OfRank(2) : Shape();
    ASSIGN_OR_RETURN(const Shape a, Expect("the first factor", in[0].shape(), required));
    ASSIGN_OR_RETURN(const Shape b, Expect("the second factor", in[1].shape(), required));
    if (!a.ranked() || !b.ranked()) return One(in[0].dtype(), Shape());
    if (a.rank() < 2 || b.rank() < 2 ||
        a[a.rank() - 1 - op.transpose_a].Contradicts(b[b.rank() - 2 + op.transpose_b])) {
      return Invalid("cannot multiply ", a.ToString(), op.transpose_a ? " transposed" : "", " by ",
                     b.ToString(), op.transpose_b ? " transposed" : "");
    }
    ASSIGN_OR_RETURN(const Shape batch, Broadcast(Dims(a.dims().begin(), a.dims().end() - 2),
                                                  Dims(b.dims().begin(), b.dims().end() - 2)));
    Dims dims = batch.dims();
    dims.push_back(a[a.rank() - 2 + op.transpose_a]);
    dims.push_back(b[b.rank() - 1 - op.transpose_b]);
    return One(in[0].dtype(), dims);
  }
  Operations Count(const Types& out) const {
    const Shape& a = in[0].shape();
    return {.macs = Per(out[0], a[a.rank() - 1 - op.transpose_a].value())};
  }
  void Gradient(Backward& b) const {
    const auto product = [](Expr left, bool flips_left, Expr right, bool flips_right) {
      return left.Then(op::MatMul{false, flips_left, flips_right}, {right});
    };
    Expr x = b.In(0), dy = b.Dy();
    const Expr w = b.In(1);
    b.SetSummed(0, op.transpose_a ? product(w, op.transpose_b, dy, true)
                                  : product(dy, false, w, !op.transpose_b));
    // One matrix serves the whole batch, so its gradient is one product over all the rows.
    if (w.shape().rank() == 2 && x.shape().rank() != 2 && !op.transpose_a) {
      x = x.Reshape({-1, w.Size(op.transpose_b)});
      dy = dy.Reshape({-1, w.Size(!op.transpose_b)});
    }
    b.SetSummed(1, op.transpose_b ? product(dy, true, x, op.transpose_a)
                                  : product(x, !op.transpose_a, dy, false));
  }
};

template <>
struct Descriptor<op::Conv> : Computation<op::Conv> {
  Letters Signature() const { return op.epilogue.empty() ? "FF" : "QQ"; }
  Inferred Infer() const {
    ASSIGN_OR_RETURN(const Shape shape,
                     ConvOutputShape(op.window, op.filter, in[0].shape(), in[1].shape()));
    if (op.groups != 0) {
      const Dim given = ImageShape::Of(in[0].shape(), op.window)->channels;
      const Dim taken =
          FilterShape::Of(in[1].shape(), op.filter, op.window.rank())->inputs * op.groups;
      if (given.Contradicts(taken))
        return Invalid("the image has ", given.value(), " channels, but the filter takes ",
                       taken.value());
    }
    if (!op.moments) return One(in[0].dtype(), shape);
    if (in[0].dtype() != DType::kF32 || op.window.layout != Layout::kChannelsLast ||
        op.filter != FilterLayout::kHwio || !op.epilogue.empty())
      return Invalid("only a plain convolution in f32 and with channels last gives moments");
    const Facts vector{{DType::kF32, Shape::Vector(shape[op.window.rank() + 1])}};
    return std::vector<Facts>{{{DType::kF32, shape}}, vector, vector};
  }
  Operations Count(const Types& out) const {
    return {.macs = ConvMacs(op, in[1].type, out[0]), .steps = Per(out[0], op.moments ? 2 : 0)};
  }
  void Gradient(Backward& b) const {
    // The backprops take no filter with its outputs first.
    const bool moves = op.filter == FilterLayout::kOihw;
    const FilterLayout filter = moves ? FilterLayout::kHwio : op.filter;
    const Ints order = moves ? HwioPermutation(op.window.rank() + 2, op.filter) : Ints();
    const Expr x = b.In(0), w = b.In(1).Transpose(order);
    if (b.Wants(0)) b.Set(0, x.Sizes().Then(op::ConvBackpropInput{op.window, filter}, {w, b.Dy()}));
    b.Set(1, x.Then(op::ConvBackpropFilter{op.window, filter}, {w.Sizes(), b.Dy()})
                 .Transpose(InversePermutation(order)));
  }
};

template <>
struct Descriptor<op::ConvBackpropInput> : Computation<op::ConvBackpropInput> {
  Letters Signature() const { return "iFF"; }
  Inferred Infer() const {
    RETURN_IF_ERROR(CheckPlainLayouts(op.window, op.filter));
    ASSIGN_OR_RETURN(const ImageShape gradient, ImageShape::Of(in[2].shape(), op.window));
    Shape input = ListedShape(in[0]);
    if (input.rank() == op.window.rank()) {  // Only the spatial sizes are listed.
      ASSIGN_OR_RETURN(const FilterShape filter,
                       FilterShape::Of(in[1].shape(), op.filter, input.rank()));
      input = ImageShape{gradient.batch, input.dims(), filter.inputs}.In(op.window.layout);
    }
    ASSIGN_OR_RETURN(input, ListedImage(input, op.window));
    ASSIGN_OR_RETURN(const Shape output,
                     ConvOutputShape(op.window, op.filter, input, in[1].shape()));
    RETURN_IF_ERROR(CheckGradient(in[2].shape(), output));
    input.at(0) = Refine(gradient.batch, input[0]);
    return One(in[1].dtype(), input);
  }
  Operations Count(const Types&) const { return {.macs = ConvMacs(op, in[1].type, in[2].type)}; }
  void Gradient(Backward& b) const {
    b.Set(1, b.Dy().Then(op::ConvBackpropFilter{op.window, op.filter}, {b.In(1).Sizes(), b.In(2)}));
    b.Set(2, b.Dy().Then(op::Conv{op.window, op.filter}, {b.In(1)}));
  }
};

template <>
struct Descriptor<op::ConvBackpropFilter> : Computation<op::ConvBackpropFilter> {
  Letters Signature() const { return "FiF"; }
  Inferred Infer() const {
    RETURN_IF_ERROR(CheckPlainLayouts(op.window, op.filter));
    const Shape filter = ListedShape(in[1]);
    RETURN_IF_ERROR(filter.Validate());
    ASSIGN_OR_RETURN(const Shape output,
                     ConvOutputShape(op.window, op.filter, in[0].shape(), filter));
    RETURN_IF_ERROR(CheckGradient(in[2].shape(), output));
    std::vector<Facts> out = {{{in[0].dtype(), Refine(filter, Shape::OfRank(output.rank()))}}};
    if (op.bias_grad) {
      out.push_back(
          {{in[0].dtype(), Shape::Vector(output[ChannelAxis(op.window.layout, output.rank())])}});
    }
    return out;
  }
  Operations Count(const Types& out) const {
    return {.macs = ConvMacs(op, out[0], in[2].type), .steps = Per(in[2].type, op.bias_grad)};
  }
};

template <>
struct Descriptor<op::Pool> : Computation<op::Pool> {
  // A window of one tap only picks pixels.
  Access Reads() const { return Product(op.size) == 1 ? Access::kPartOfFirst : Access::kAll; }
  Letters Signature() const { return op.average ? "F" : "N"; }
  Inferred Infer() const {
    if (!IsFloat(in[0].dtype()) && !IsByte(in[0].dtype())) return Unsupported("this element type");
    if (op.must_fit && Overhangs(op.window, in[0].shape(), op.size))
      return Unsupported("its window is larger than its input, on which runtimes disagree");
    ASSIGN_OR_RETURN(const Shape shape, PoolShape(op, in[0].shape()));
    return One(in[0].dtype(), shape);
  }
  Operations Count(const Types& out) const {
    const int64_t taps = Product(op.size);
    return {.steps = Per(out[0], op.average ? taps : std::max<int64_t>(taps - 1, 1))};
  }
  void Gradient(Backward& b) const {
    const op::PoolGrad grad{op.average, op.size, op.window};
    b.Set(0, op.average ? b.In(0).Sizes().Then(grad, {b.Dy()})
                        : b.In(0).Then(grad, {b.Out(), b.Dy()}));
  }
};

template <>
struct Descriptor<op::PoolGrad> : Computation<op::PoolGrad> {
  Letters Signature() const { return op.average ? "iF" : "FFF"; }
  Inferred Infer() const {
    ASSIGN_OR_RETURN(const Shape input,
                     ListedImage(op.average ? ListedShape(in[0]) : in[0].shape(), op.window));
    ASSIGN_OR_RETURN(const Shape output, PoolShape(op, input));
    for (int i = 1; i < in.size(); ++i) RETURN_IF_ERROR(CheckGradient(in[i].shape(), output));
    return One(in[1].dtype(), input);
  }
  Operations Count(const Types&) const {
    return {.steps = Per(in.back().type, Product(op.size) + op.average)};
  }
};

template <>
struct Descriptor<op::Dilation> : Computation<op::Dilation> {
  Letters Signature() const { return "FF"; }
  Inferred Infer() const {
    ASSIGN_OR_RETURN(const Shape shape, DilationShape(op.window, in[0].shape(), in[1].shape()));
    return One(in[0].dtype(), shape);
  }
  Operations Count(const Types& out) const {
    return {.steps = Per(out[0], 2 * TapsOf(in[1].shape()))};
  }
  void Gradient(Backward& b) const {
    for (const int i : {0, 1})
      b.Set(i, b.In(0).Then(op::DilationGrad{op.window, i == 1}, {b.In(1), b.Dy()}));
  }
};

template <>
struct Descriptor<op::DilationGrad> : Computation<op::DilationGrad> {
  Letters Signature() const { return "FFF"; }
  Inferred Infer() const {
    ASSIGN_OR_RETURN(const Shape output, DilationShape(op.window, in[0].shape(), in[1].shape()));
    RETURN_IF_ERROR(CheckGradient(in[2].shape(), output));
    return One(in[0].dtype(), in[op.of_filter].shape());
  }
  Operations Count(const Types&) const {
    return {.steps = Per(in[2].type, 2 * TapsOf(in[1].shape()) + 1)};
  }
};

template <>
struct Descriptor<op::Patches> : Copy<op::Patches> {
  Letters Signature() const { return "T"; }
  Inferred Infer() const {
    if (op.window.layout != Layout::kChannelsLast) return Unsupported("this layout");
    ASSIGN_OR_RETURN(ImageShape output, Slide(op.window, in[0].shape(), Shape(op.size).dims()));
    output.channels = output.channels * Product(op.size);
    return One(in[0].dtype(), output.In(Layout::kChannelsLast));
  }
  void Gradient(Backward& b) const { b.ThroughMovement(op); }
};

template <>
struct Descriptor<op::Lrn> : Computation<op::Lrn> {
  Letters Signature() const { return "F"; }
  Inferred Infer() const {
    if (op.radius < 0 || op.radius > kMaxElements)
      return Invalid("depth_radius cannot be ", op.radius);
    ASSIGN_OR_RETURN(const Shape shape, Expect("the image", in[0].shape(), Shape::OfRank(4)));
    return One(in[0].dtype(), shape);
  }
  Operations Count(const Types& out) const {
    return {.steps = Per(out[0], 2 * std::min(2 * op.radius + 1, out[0].shape[3].value()) + 4)};
  }
  // y = x s^-beta, where s is the bias plus alpha times the squares nearby. A product with a band
  // matrix sums what is nearby.
  void Gradient(Backward& b) const {
    const Expr x = b.In(0), channels = x.Positions(3);
    const Expr band =
        ((channels.ExpandDims(1) - channels).Map(UnaryKind::kAbs) <= op.radius).As(x.dtype());
    const Expr s = x.Map(UnaryKind::kSquare).MatMul(band) * op.alpha + op.bias;
    b.Set(0, b.Dy() * s.Apply(BinaryKind::kPow, -op.beta) -
                 x * (b.Dy() * b.Out() / s).MatMul(band) * (2.0 * op.alpha * op.beta));
  }
};

template <>
struct Descriptor<op::BatchNorm> : Computation<op::BatchNorm> {
  Letters Signature() const { return "Fffff"; }
  Inferred Infer() const {
    const bool reads_statistics = !op.training || op.average_factor != 1;
    ASSIGN_OR_RETURN(const Facts vector,
                     PerChannel(in, in[0].shape(), op.layout, 1, reads_statistics ? 5 : 3));
    std::vector<Facts> out = {{in[0].type}, vector, vector, vector, vector};
    if (op.workspace) out.push_back({{vector.dtype(), Shape::Vector(0)}});
    return out;
  }
  Operations Count(const Types& out) const {
    return {.steps = op.training ? Per(out[0], 4) + Per(out[1], 7) : Per(out[0], 2)};
  }
  // Nothing flows back from the statistics that it gives.
  void Gradient(Backward& b) const {
    const auto statistic = [&](int i) { return op.training ? b.Out(i) : b.In(i); };
    const Values parts =
        b.build().AddAll(op::BatchNormGrad{op.epsilon, op.training, op.layout},
                         {b.Dy(), b.In(0), b.In(1), statistic(3), statistic(4)}, 3);
    for (const int i : {0, 1, 2}) b.Set(i, parts[i]);
    if (!b.WantsAnyFrom(3)) return;
    // The graph computes the statistics itself. In y = (x - mean) r scale + offset, with
    // r = 1 / sqrt(variance + epsilon), the mean acts as an offset of -r scale, and the variance as
    // a scale of -r^2 scale / 2.
    const DType dtype = in[3].dtype();
    const Expr scale = b.In(1).As(dtype), spread = b.In(4) + op.epsilon;
    b.Set(3, -scale * spread.Map(UnaryKind::kRsqrt) * b.build().Of(parts[2]).As(dtype));
    b.Set(4, scale / spread * b.build().Of(parts[1]).As(dtype) * -0.5);
  }
};

template <>
struct Descriptor<op::BatchNormGrad> : Computation<op::BatchNormGrad> {
  Letters Signature() const {
    return absl::StrCat("FFfff", op.workspace ? "a" : "", op.relu ? "F" : "");
  }
  Inferred Infer() const {
    RETURN_IF_ERROR(CheckGradient(in[0].shape(), in[1].shape()));
    if (op.relu) RETURN_IF_ERROR(CheckGradient(in[0].shape(), in.back().shape()));
    if (op.emits_masked && !op.relu) return Invalid("it has no mask to apply");
    const Facts image{{in[0].dtype(), Refine(in[1].shape(), in[0].shape())}};
    ASSIGN_OR_RETURN(const Facts vector, PerChannel(in, image.shape(), op.layout, 2, 5));
    const Facts empty{{vector.dtype(), Shape::Vector(0)}};
    std::vector<Facts> out = {image, vector, vector, empty, empty};
    if (op.emits_masked) out.push_back(image);
    return out;
  }
  Operations Count(const Types& out) const {
    return {.steps = Per(out[0], (op.training ? 11 : 5) + op.relu) + Per(out[1], 6)};
  }
};

}  // namespace grapnel::descriptors

#endif  // GRAPNEL_GRAPH_DESCRIPTORS_NETWORK_H_
