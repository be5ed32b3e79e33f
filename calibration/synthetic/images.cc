// Networks of images: stages of the blocks that classifiers, detectors and segmenters are made of.

#include <algorithm>
#include <cmath>

#include "calibration/synthetic/families.h"
#include "costs/products.h"
#include "graph/standard_bodies.h"

namespace grapnel {
namespace {

using enum UnaryKind;

class ImageBlocks : public SyntheticLayers {
 public:
  using SyntheticLayers::SyntheticLayers;

  // A few stages at unrelated sizes.
  void Network() {
    const int64_t batch = Pick({1, 1, 1, 1, 1, 1, 2, 4, 8, 16});
    for (int stage = 0; stage < 3; ++stage) {
      Value* x = Chance(0.25) ? Stem(batch) : Input(Image(batch));
      const UnaryKind activation = Activation();
      for (int64_t blocks = Between(1, 3); blocks > 0; --blocks)
        x = Chance(0.5) ? Block(x, activation) : UnusualBlock(x, activation);
      Fetch(Chance(0.3) ? Head(x) : x);
    }
  }

  void LoneBlock() { Fetch(Block(Input(Image(Pick({1, 1, 2, 8}))), Activation())); }

  // Layers whose weights are fed, and then their gradients.
  void TrainingStep() {
    struct Layer {
      op::Conv conv;
      Value *x, *w, *scale;
      const Node* norm;
      Value* y;
    };
    std::vector<Layer> layers;
    Value* x = Input(Image(Pick({2, 4, 8, 8, 16})));
    const int64_t narrow = ChannelsOf(x), wide = Channels(Real(narrow * Pick({1, 2, 4})));
    for (int64_t i = 0, count = Between(2, 5); i < count; ++i) {
      const int64_t size = ChannelsOf(x) == narrow ? Pick({1, 3}) : 1,
                    outputs = size == 1 && ChannelsOf(x) == narrow ? wide : narrow,
                    stride = Pick({1, 1, 1, 1, 2});
      const op::Conv conv{{.strides = {stride, stride}, .padding = Padding::kSame}};
      Value *w = Input({size, size, ChannelsOf(x), outputs}), *scale = Input({outputs});
      Value* normal =
          Add(op::BatchNorm{.training = true}, {Add(conv, {x, w}), scale, scale, scale, scale});
      Value* y = Activate(
          normal->shape() == x->shape() && Chance(0.5) ? Add(op::Binary{}, {normal, x}) : normal,
          kRelu);
      layers.push_back({conv, std::exchange(x, y), w, scale, normal->node(), y});
    }
    const op::Pool pool{Chance(0.3), {3, 3}, {.strides = {2, 2}, .padding = Padding::kSame}};
    Value* pooled = Add(pool, {x});
    Value* dy = Add(op::PoolGrad{pool.average, pool.size, pool.window},
                    pool.average ? std::vector{Indices(x->shape().sizes()), pooled}
                                 : std::vector{x, pooled, pooled});
    for (; !layers.empty() && layers.back().norm->output_count() > 4; layers.pop_back()) {
      const auto& [conv, input, w, scale, norm, y] = layers.back();
      Value* masked = Add(op::Binary{BinaryKind::kReluGrad}, {dy, y});
      Value* dz = Add(op::BatchNormGrad{.training = true},
                      {masked, norm->input(0), scale, norm->output(3), norm->output(4)});
      Fetch(Add(op::ConvBackpropFilter{conv.window}, {input, Indices(w->shape().sizes()), dz}));
      dy = Add(op::ConvBackpropInput{conv.window}, {Indices(input->shape().sizes()), w, dz});
      if (dy->shape() == masked->shape() && Chance(0.5)) dy = Add(op::AddN{}, {dy, masked});
    }
    Fetch(dy);
  }

  // Light ops on images too large for the caches.
  void Stream() {
    const int64_t channels = Channels(Real(Between(24, 256))), side = Between(28, 224),
                  elements = Between(most_macs() / 200, most_macs() / 20);
    if (!Fits(Real(elements + side * side * channels))) return Stream();
    Value* x = Input({CeilDiv(elements, side * side * channels), side, side, channels});
    if (Chance(0.5)) x = Activate(Normalize(x), Activation());
    switch (Pick({0, 0, 1, 2, 3})) {
      case 0:
        return Fetch(Pool(x, Chance(0.4), Pick({2, 3}), 2));
      case 1:
        return Fetch(Depthwise(x, 3, Pick({1, 2})));
      case 2:
        return Fetch(Mean(x, false));
      default:
        return Fetch(Oddment(x));
    }
  }

 private:
  // The fewer the pixels, the more the channels.
  Ints Image(int64_t batch) {
    for (;;) {
      const int64_t side = Chance(0.5) ? 7 << Pick({0, 0, 1, 1, 1, 2, 2, 3, 4}) : Between(4, 150),
                    channels = Channels(Real(Between(400, 9000)) / Real(side));
      const double elements = Real(batch * side * side * channels);
      if (elements * Real(channels) * 9 <= 3 * most_macs() && Fits(4 * elements) &&
          channels <= 1024)
        return {batch, side, side, channels};
      if (Chance(0.02)) return {1, 4, 4, 8};
    }
  }

  Value* Stem(int64_t batch) {
    if (Chance(0.2)) {
      const int64_t patch = Pick({4, 4, 7, 8, 14, 16}), side = Between(128, 256) / patch * patch;
      return Conv(Input({std::min<int64_t>(batch, 2), side, side, 3}),
                  Channels(Real(patch * Between(16, 48))), patch, patch, patch);
    }
    const int64_t size = Pick({3, 3, 3, 5, 7}), outputs = Channels(Real(Between(8, 64))),
                  stride = Pick({1, 2, 2, 2});
    const int64_t side = std::min(
        Between(64, 320),
        static_cast<int64_t>(std::sqrt(most_macs() / Real(batch * outputs * outputs * 9))) *
                stride +
            4);
    Value* x = Input({batch, side, side, Pick({1, 3, 3, 3})});
    if (Chance(0.3)) x = Add(op::Binary{BinaryKind::kSub}, {x, Weights({ChannelsOf(x)})});
    x = Activate(Conv(x, outputs, size, size, stride), Activation());
    return Chance(0.5) ? Pool(x, false, Pick({2, 3}), 2) : x;
  }

  Value* Mean(Value* x, bool keep_dims) {
    return Add(op::Reduce{ReduceKind::kMean, keep_dims}, {x, Indices({1, 2})});
  }

  Value* Head(Value* x) {
    x = Bias(Add(op::MatMul{true}, {Mean(x, false), Weights({ChannelsOf(x), Between(10, 2000)})}));
    return Chance(0.5) ? Add(op::Softmax{}, {x}) : x;
  }

  Value* Residual(Value* y, Value* x) {
    return y->shape() == x->shape() ? Add(op::Binary{}, {y, x}) : y;
  }
  Value* Normalize(Value* x) {
    return Bias(Add(op::Binary{BinaryKind::kMul}, {x, Weights({ChannelsOf(x)})}));
  }

  Value* InvertedResidual(Value* x, int64_t outputs, int64_t stride, UnaryKind activation) {
    Value* y = x;
    if (ChannelsOf(x) > 200) x = y = Conv(x, outputs = Channels(Real(outputs) / 3));
    if (Chance(0.85)) y = Activate(Conv(x, ChannelsOf(x) * Pick({2, 3, 4, 6, 6})), activation);
    y = Activate(Depthwise(y, Pick({3, 3, 3, 5, 5, 7}), stride), activation);
    if (Chance(0.4)) {
      Value* gate =
          Conv(Activate(Conv(Mean(y, true), ChannelsOf(y) / Pick({4, 24}) + 1), activation),
               ChannelsOf(y));
      y = Add(op::Binary{BinaryKind::kMul}, {y, Activate(gate, kSigmoid)});
    }
    return Residual(Conv(y, outputs), x);
  }

  // What stands between the convolutions of less regular networks.
  Value* Oddment(Value* x) {
    const Ints sizes = x->shape().sizes();
    const auto pads = [&](int64_t margin) {
      return Constant(
          Tensor::FromInts(DType::kI32, {4, 2}, {0, 0, margin, margin, margin, margin, 0, 0}));
    };
    switch (Pick({0, 1, 2, 3, 4, 5, 6, 7, 8})) {
      case 0:
        return Add(op::Pad{sizes[1] > 1 && Chance(0.2) ? PadMode::kReflect : PadMode::kConstant},
                   {x, pads(1)});
      case 1:
        return Add(op::Transpose{},
                   {Activate(Add(op::Transpose{}, {x, Indices({0, 3, 1, 2})}), kTanh),
                    Indices({0, 2, 3, 1})});
      case 2:
        return Add(op::Slice{},
                   {x, Indices({0, 0, 0, 0}), Indices({-1, -1, -1, (sizes[3] + 1) / 2})});
      case 3: {
        Value* centred = Add(op::Binary{BinaryKind::kSub},
                             {x, Add(op::Reduce{ReduceKind::kMean, true}, {x, Indices({3})})});
        return Normalize(Add(op::Binary{BinaryKind::kMul},
                             {centred, Add(op::Reduce{ReduceKind::kMax, true},
                                           {Activate(centred, kAbs), Indices({3})})}));
      }
      case 4:
        return Add(op::Softmax{}, {x});
      case 5:
        return Add(op::Binary{BinaryKind::kMul}, {x, Activate(x, Pick({kTanh, kElu, kSoftplus}))});
      case 6:
        return Add(op::AddN{}, {Concat({x, Activate(x, kRelu)}), Concat({Activate(x, kNeg), x})});
      case 7: {
        Value* ones =
            Constant(Tensor::FromReals(DType::kF32, {sizes[3]}, std::vector<double>(sizes[3], 1)));
        return Activate(Add(op::BatchNorm{}, {x, ones, Weights({sizes[3]}), ones, ones}), kRelu);
      }
      default:
        // The reference kernels are slow, so they get a small image.
        if (Real(Product(sizes)) > most_macs() / 2000) return x;
        return Add(op::Pad{PadMode::kSymmetric},
                   {Chance(0.5) ? Activate(x, kAtan) : x,
                    Constant(Tensor::FromInts(DType::kI32, {4, 2}, {0, 0, 0, 1, 0, 1, 0, 0}))});
    }
  }

  Value* Block(Value* x, UnaryKind activation) {
    const int64_t channels = ChannelsOf(x),
                  stride = x->shape()[1].value() > 6 ? Pick({1, 1, 1, 2}) : 1;
    const int64_t outputs = stride == 1 ? channels : Channels(1.5 * Real(channels));
    // Blocks that widen would otherwise compound.
    if (channels > 1024 ||
        Real(x->shape().elements().value()) * Real(channels) * 9 > 3 * most_macs())
      return Activate(Conv(x, Channels(Real(channels) / 4), 1, 1, stride), activation);
    const auto conv = [&](Value* in, int64_t width, int64_t rows = 1, int64_t columns = 1,
                          int64_t step = 1) {
      return Activate(Conv(in, width, rows, columns, step), activation);
    };
    switch (Pick({0, 1, 2, 2, 2, 3, 4, 5, 6, 7})) {
      case 0:
        return Activate(Residual(Conv(conv(x, outputs, 3, 3, stride), outputs, 3, 3), x),
                        activation);
      case 1: {
        Value* wide = conv(x, std::min<int64_t>(channels * Pick({2, 4}), 2048), 1, 1, stride);
        return conv(
            Activate(
                Residual(Conv(conv(conv(wide, channels), channels, 3, 3), ChannelsOf(wide)), wide),
                activation),
            outputs);
      }
      case 2:
        return InvertedResidual(x, outputs, stride, activation);
      case 3:
        return conv(Depthwise(Activate(x, Pick({kIdentity, kRelu})), Pick({3, 3, 5, 7}), stride),
                    Channels(Real(outputs * Pick({1, 2}))));
      case 4: {
        const int64_t growth = Channels(Real(Between(12, 48)));
        for (int i = 0; i < 2; ++i)
          x = Concat({x, Conv(conv(Activate(Normalize(x), activation), 4 * growth), growth, 3, 3)});
        return x;
      }
      case 5: {
        const int64_t width = Channels(Real(channels) / Pick({1.0, 2.0, 4.0})), size = Pick({3, 7});
        return Concat({conv(conv(conv(x, width), width, 1, size), width, size, 1),
                       Chance(0.4) ? conv(conv(x, width), width, 5, 5) : conv(x, width),
                       conv(Pool(x, Chance(0.6), 3, 1), width)});
      }
      case 6:
        return Pool(conv(x, outputs), Chance(0.5), Pick({2, 3}), stride);
      default:
        return Oddment(Oddment(conv(x, outputs)));
    }
  }

  // Neighbouring channels lie in different groups afterwards.
  Value* Shuffle(Value* x) {
    const Ints sizes = x->shape().sizes();
    Value* grouped = Reshape(x, {sizes[0], sizes[1], sizes[2], 2, sizes[3] / 2});
    return Reshape(Transpose(grouped, {0, 1, 2, 4, 3}), sizes);
  }

  Value* GroupNorm(Value* x, int64_t groups) {
    const Ints sizes = x->shape().sizes(), row = {groups, sizes[3] / groups};
    return Reshape(
        Add(NormBody().ToOp(),
            {Reshape(x, {sizes[0], sizes[1] * sizes[2], row[0], row[1]}), Indices({1, 3}),
             Constant(Tensor::Scalar(DType::kF32, 1e-5)), Weights(row), Weights(row)}),
        sizes);
  }

  // Doubles the image's sides.
  Value* Enlarge(Value* x) {
    Ints sizes = x->shape().sizes();
    sizes[1] *= 2, sizes[2] *= 2;
    if (Chance(0.7))
      return Add(op::Interpolate{Pick({Sampling::kNearest, Sampling::kLinear})},
                 {x, Indices(sizes)});
    const int64_t size = Pick({2, 2, 3, 4});
    return Bias(Add(op::ConvBackpropInput{{.strides = {2, 2}, .padding = Padding::kSame}},
                    {Indices(sizes), Weights({size, size, sizes[3], sizes[3]}), x}));
  }

  Value* UnusualBlock(Value* x, UnaryKind activation) {
    const int64_t channels = ChannelsOf(x);
    const double elements = Real(x->shape().elements().value()),
                 pointwise_macs = elements * Real(channels);
    if (channels % 2 != 0 || 4 * pointwise_macs > most_macs() || !Fits(8 * elements))
      return Activate(Conv(x, Channels(Real(channels) / 2)), activation);
    const auto conv = [&](Value* in, int64_t width, int64_t size = 1) {
      return Activate(Conv(in, width, size, size), activation);
    };
    switch (Pick({0, 0, 1, 1, 2, 3, 3, 4, 4, 5, 6, 7})) {
      case 0: {  // A bottleneck of groups.
        const int64_t in_group = Pick({4, 8, 8, 16, 16, 24, 32, 48, 56, 64}),
                      width = RoundUp(channels / Pick({1, 1, 2}), in_group),
                      stride = Pick({1, 1, 2});
        Value* y = Bias(Add(op::Conv{{.strides = {stride, stride}, .padding = Padding::kSame}},
                            {conv(x, width), Weights({3, 3, in_group, width})}));
        return Activate(Residual(Conv(Activate(y, activation), channels), x), activation);
      }
      case 1: {  // A wide depthwise filter, a norm and a perceptron.
        Value* y = Depthwise(x, Pick({3, 7, 7, 9}), 1);
        y = Activate(Linear(Chance(0.7) ? Norm(y) : y, channels * Pick({2, 3, 4})), kGelu);
        return Residual(Linear(y, channels), x);
      }
      case 2: {  // Half of the channels are cheap copies of the others.
        Value* half = conv(x, std::max<int64_t>(channels * Pick({1, 1, 3}) / 2 / 2 * 2, 2));
        return Concat({half, Activate(Depthwise(half, 3, 1), Pick({kIdentity, kRelu}))});
      }
      case 3: {  // Only half of the channels are filtered.
        Value* y = Part(x, channels / 2, channels / 2);
        y = Chance(0.6) ? conv(Depthwise(conv(y, channels / 2), 3, 1), channels / 2)
                        : conv(y, channels / 2, 3);
        y = Concat({Part(x, 0, channels / 2), y});
        return Chance(0.5) ? Shuffle(y) : y;
      }
      case 4: {  // A level of a U-Net.
        const int64_t width = RoundUp(channels / 2, 8);
        Value* y = Activate(GroupNorm(Conv(x, width, 3, 3), Pick<int64_t>({1, 8, width})), kSwish);
        return Chance(0.6) && 9 * pointwise_macs < most_macs() ? Enlarge(y) : y;
      }
      case 5: {
        const int64_t dilation = Pick({2, 2, 4, 6, 12});
        return Activate(
            Bias(Add(op::Conv{{.dilations = {dilation, dilation}, .padding = Padding::kSame}},
                     {x, Weights({3, 3, channels, Channels(Real(channels) / 2)})})),
            activation);
      }
      case 6: {  // Depthwise filters along one axis, and then the other.
        const int64_t size = Pick({5, 7, 11});
        for (const Ints& taps : {Ints{1, size}, Ints{size, 1}})
          x = Bias(Add(op::Conv{{.padding = Padding::kSame}, FilterLayout::kDepthwise},
                       {x, Weights({taps[0], taps[1], channels, 1})}));
        return x;
      }
      default:
        return Residual(
            Conv(conv(Depthwise(x, Pick({3, 5, 7}), 1), channels * Pick({2, 3, 4})), channels), x);
    }
  }
};

}  // namespace

Drawn DrawImageNetwork(const DrawingSpace& space) { return DrawWith(space, &ImageBlocks::Network); }
Drawn DrawImageBlock(const DrawingSpace& space) { return DrawWith(space, &ImageBlocks::LoneBlock); }
Drawn DrawImageStep(const DrawingSpace& space) {
  return DrawWith(space, &ImageBlocks::TrainingStep);
}
Drawn DrawLargeImage(const DrawingSpace& space) { return DrawWith(space, &ImageBlocks::Stream); }

}  // namespace grapnel
