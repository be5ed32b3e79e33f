// Ops outside any usual block, over a wider range of shapes than the networks have.

#include <algorithm>
#include <cmath>
#include <numeric>

#include "calibration/synthetic/families.h"
#include "costs/products.h"

namespace grapnel {
namespace {

class SingleOps : public SyntheticLayers {
 public:
  using SyntheticLayers::SyntheticLayers;

  // With spectrograms, long filters and large batches among them.
  void LoneConvolution() {
    for (;;) {
      const bool is_first_layer = Chance(0.15), is_long = Chance(is_first_layer ? 0.4 : 0.06),
                 is_grouped = !is_first_layer && Chance(0.1);
      const int64_t rows = is_long          ? Between(3, 8)
                           : is_first_layer ? Pick({3, 3, 5, 7})
                                            : Pick({1, 1, 1, 3, 3, 3, 5}),
                    columns = is_long ? Between(6, 24) : rows;
      const int64_t stride = Pick({1, 1, 2}), height = is_first_layer ? Between(40, 260)
                                                       : Chance(0.5)
                                                           ? 7 << Pick({0, 0, 1, 1, 2, 3, 4})
                                                           : Between(5, 120);
      const int64_t width = Chance(is_long ? 0.8 : 0.15) ? height * Between(2, 10) : height;
      const int64_t inputs =
          is_first_layer ? Pick({1, 3}) : Channels(Real(Between(700, 16000)) / Real(height));
      const int64_t outputs =
          is_grouped
              ? inputs
              : Channels(is_first_layer ? Real(Between(16, 96))
                                        : std::min(Real(inputs * Between(2, 40)) / 8, 2500.0));
      const int64_t pad = Chance(0.1) ? Between(1, 3) : Chance(0.8) ? rows / 2 : 0;
      const Ints image = {Pick({1, 1, 2, 2, 4, 4, 8, 8, 16, 16, 32}), height, width, inputs},
                 filter = {rows, columns, inputs, is_grouped ? 1 : outputs};
      const op::Conv conv{{.strides = {stride, stride},
                           .padding = Padding::kExplicit,
                           .pads = {pad, pad, pad, pad}},
                          is_grouped ? FilterLayout::kDepthwise : FilterLayout::kHwio};
      const absl::StatusOr<Shape> output = ConvOutputShape(conv.window, conv.filter, image, filter);
      const double elements = output.ok() ? Real(output->elements().value()) : 0,
                   macs = elements * Real(Product(filter)) / Real(outputs);
      if (macs == 0 || macs > 2 * most_macs() ||
          !Fits(std::max({elements, Real(Product(image)), Real(Product(filter))})))
        continue;
      Value* w = Chance(0.75) ? Weights(filter) : Input(filter);
      if (Chance(0.36))
        return Fetch(Add(op::ConvBackpropFilter{conv.window, conv.filter},
                         {Input(image), Indices(filter), Input(output->sizes())}));
      if (Chance(0.55))
        return Fetch(Add(op::ConvBackpropInput{conv.window, conv.filter},
                         {Indices(image), w, Input(output->sizes())}));
      Value* y = Add(conv, {Input(image), w});
      if (Chance(0.5)) return Fetch(y);
      return Fetch(
          Activate(Chance(0.4) ? Add(op::Binary{}, {Bias(y), Input(output->sizes())}) : Bias(y),
                   Activation()));
    }
  }

  void LoneProduct() {
    const int64_t count = Chance(0.3) ? Between(2, 64) : 1, n = Channels(Real(Between(16, 4096))),
                  k = Channels(Real(Between(16, 4096)));
    if (!Fits(Real(count * n * k))) return LoneProduct();
    const int64_t m =
        Between(1, std::clamp(most_macs() / Real(count * n * k), 1.0, 2048.0 / Real(count)));
    const op::MatMul product{.transpose_a = Chance(0.15), .transpose_b = Chance(0.25)};
    Ints right = product.transpose_b ? Ints{n, k} : Ints{k, n};
    if (count > 1) right.insert(right.begin(), count);
    Fetch(Add(product, {Input(product.transpose_a ? Ints{count, k, m} : Ints{count, m, k}),
                        count == 1 && Chance(0.7) ? Weights(right) : Input(right)}));
  }

  // A few convolutions of sound, which have one axis, or of video, which have three.
  void SoundOrVideo() {
    const bool is_video = Chance(0.6);
    const int64_t side = 7 << Pick({0, 1, 1, 2, 3});
    int64_t channels =
        Channels(is_video ? Real(Between(1000, 3000)) / Real(side) : Real(Between(64, 512)));
    if (Chance(0.2)) channels = is_video ? 3 : 1;
    Value* x = Input(is_video ? Ints{1, Between(1, 8), side, side, channels}
                              : Ints{1, Between(50, channels == 1 ? 3e4 : 3e3), channels});
    for (int layer = 0; layer < 3; ++layer) {
      const int64_t stride = Pick({1, 1, 2}),
                    groups = !is_video && ChannelsOf(x) % 16 == 0 && Chance(0.2) ? 16 : 1;
      Ints filter = is_video ? Pick<Ints>({{3, 3, 3}, {1, 3, 3}, {3, 1, 1}, {1, 1, 1}})
                             : Ints{groups > 1 ? Between(9, 128) : Pick({2, 3, 3, 5, 10})};
      const Window window{.strides = Ints(filter.size(), stride),
                          .dilations = Ints(filter.size(), 1),
                          .padding = Padding::kSame};
      const double macs_an_output =
          Real(x->shape().elements().value() * Product(filter) / Product(window.strides) / groups);
      const int64_t outputs = RoundUp(
          Channels(std::min(Real(Between(32, 512)), 2 * most_macs() / macs_an_output)), groups);
      filter.insert(filter.end(), {ChannelsOf(x) / groups, outputs});
      if (!Fits(Real(Product(filter)))) break;
      x = Activate(Bias(Add(op::Conv{window}, {x, Weights(filter)})), Activation());
      if (is_video && Chance(0.25))
        x = Add(op::Pool{false, Pick<Ints>({{3, 3, 3}, {1, 3, 3}}), window}, {x});
    }
    Fetch(x);
  }

  // Chains of the light ops that stand between products. Each reads what the last one wrote.
  void LightOps() {
    for (int chain = 0; chain < 3; ++chain) {
      Value* x = Activate(Input(Sizes(Real(Between(2e3, most_macs() / 300)))), UnaryKind::kNeg);
      for (int step = 0; step < 5; ++step) x = LightOp(x);
      Fetch(x);
    }
  }

 private:
  // Of three to five axes, with about so many elements.
  Ints Sizes(double elements) {
    Ints sizes = {Chance(0.7) ? Channels(Real(Between(8, 512))) : Between(2, 200)};
    for (int64_t axes = Pick({2, 3, 3, 4}); axes > 0; --axes) {
      const double left = std::max(elements / Real(Product(sizes)), 1.0);
      sizes.insert(sizes.begin(),
                   axes == 1 ? std::llround(left) : Between(1, std::min(left, 200.0)));
    }
    return sizes;
  }

  Value* LightOp(Value* x) {
    using enum UnaryKind;
    const Ints sizes = x->shape().sizes();
    const int64_t rank = std::ssize(sizes),
                  axis = Chance(0.5) ? rank - 1 : Between(1, Real(rank)) - 1;
    const auto with_size = [&](int64_t size) {
      Ints changed = sizes;
      changed[axis] = size;
      return changed;
    };
    const auto combine = [&](Value* other) {
      using enum BinaryKind;
      return Add(op::Binary{Pick({kAdd, kMul, kMul, kSub})}, {x, other});
    };
    const bool may_grow = Real(Product(sizes)) < most_macs() / 400;
    switch (Pick({0, 0, 0, 0, 1, 1, 2, 3, 4, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13})) {
      case 0: {
        Ints axes(rank);
        std::iota(axes.begin(), axes.end(), 0);
        std::swap(axes[axis], axes[(axis + Between(1, Real(rank - 1))) % rank]);
        return Transpose(x, axes);
      }
      case 1:
        return Add(op::Slice{}, {x, Indices(Ints(rank, 0)),
                                 Indices(with_size(CeilDiv(sizes[axis], Pick({2, 2, 3}))))});
      case 2:
        return may_grow ? Add(op::Concat{},
                              {x, Input(sizes), Constant(Tensor::Scalar(DType::kI32, Real(axis)))})
                        : x;
      case 3:
        return combine(Chance(0.5) ? Input(sizes) : Activate(x, Pick({kSquare, kSigmoid, kGelu})));
      case 4:
        return combine(
            Add(op::Reduce{Pick({ReduceKind::kMean, ReduceKind::kSum, ReduceKind::kMax}), true},
                {x, Indices({axis})}));
      case 5:
        return combine(Weights(Chance(0.5) ? Ints{sizes.back()} : with_size(1)));
      case 6:
        return Activate(x, Activation());
      case 7:
        return Add(op::Softmax{}, {x});
      case 8: {
        Ints picks(sizes[axis]);
        std::iota(picks.rbegin(), picks.rend(), 0);
        return Add(op::Gather{},
                   {x, Indices(picks), Constant(Tensor::Scalar(DType::kI32, Real(axis)))});
      }
      case 9:
        return Add(op::Select{}, {Add(op::Binary{BinaryKind::kLess}, {x, Weights({sizes.back()})}),
                                  x, Weights({1})});
      case 10: {
        Ints margins(2 * rank, 0);
        margins[2 * axis + 1] = Between(1, 4);
        return Add(op::Pad{}, {x, Constant(Tensor::FromInts(DType::kI32, {rank, 2}, margins))});
      }
      case 11:
        return combine(Add(op::BroadcastTo{}, {Weights(with_size(1)), Indices(sizes)}));
      case 12:
        if (sizes[axis] % 2 != 0) return x;
        return Add(op::Split{2}, {Constant(Tensor::Scalar(DType::kI32, Real(axis))), x});
      default:
        return Norm(x);
    }
  }
};

}  // namespace

Drawn DrawConvolution(const DrawingSpace& space) {
  return DrawWith(space, &SingleOps::LoneConvolution);
}
Drawn DrawProduct(const DrawingSpace& space) { return DrawWith(space, &SingleOps::LoneProduct); }
Drawn DrawSoundOrVideo(const DrawingSpace& space) {
  return DrawWith(space, &SingleOps::SoundOrVideo);
}
Drawn DrawLightOps(const DrawingSpace& space) { return DrawWith(space, &SingleOps::LightOps); }

}  // namespace grapnel
