#include "calibration/synthetic_graphs.h"

#include <algorithm>
#include <cmath>

#include "base/status.h"
#include "calibration/synthetic_layers.h"
#include "calibration/synthetic_variants.h"
#include "costs/products.h"
#include "graph/standard_bodies.h"

namespace grapnel {
namespace {

using enum UnaryKind;

class Drawing : public SyntheticLayers {
 public:
  Drawing(const Tensor& values, uint32_t seed, double most_macs)
      : SyntheticLayers(values, seed), most_macs_(most_macs) {}

  // Stages at unrelated sizes, until the weights are as many as a small or a large model's.
  void Network() {
    const int64_t wanted_bytes = Between(2e6, 1.5e8), batch = Pick({1, 1, 1, 2, 4, 8});
    for (int stage = 0; stage < 4 && given_bytes() < wanted_bytes; ++stage) {
      Value* x = Chance(0.3) ? Stem(batch) : Input(Image(batch));
      const UnaryKind activation = Activation();
      for (int64_t blocks = Between(1, 3); blocks > 0; --blocks) x = Block(x, activation);
      Fetch(Chance(0.3) ? Head(x) : x);
    }
    // A classifier is the cheapest way to push the rest out of the caches.
    const int64_t missing = std::min(wanted_bytes - given_bytes(),
                                     static_cast<int64_t>(most_macs_) / batch) /
                            4,
                  width = Channels(std::sqrt(std::max(Real(missing), 1.0)));
    if (missing > 1 << 18 && Fits(Real(missing)))
      Fetch(Add(op::MatMul{true},
                {Input({batch, missing / width}), Weights({missing / width, width})}));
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

  // Over a wider range than networks of images have: spectrograms, long filters and large batches.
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
      if (macs == 0 || macs > 4 * most_macs_ ||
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

  // Light ops on images too large for the caches.
  void Stream() {
    const int64_t channels = Channels(Real(Between(24, 256))), side = Between(28, 224),
                  elements = Between(most_macs_ / 200, most_macs_ / 20);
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

  // The attention halves of a few encoder layers, at unrelated sizes.
  void AttentionLayers() {
    for (int layer = 0; layer < 3; ++layer) {
      const int64_t batch = Pick({1, 1, 2, 4}), heads = Between(2, 16),
                    depth = Pick({32, 48, 64, 64, 128}), width = heads * depth;
      const int64_t tokens =
          Between(4, std::clamp(most_macs_ / Real(batch * width * width), 4.0, 600.0));
      if (!Fits(Real(width * width))) continue;
      Value* x = Input({batch, tokens, width});
      const auto project = [&](Value* value) {
        return Bias(Add(op::MatMul{}, {value, Weights({width, width})}));
      };
      const auto split = [&](const Ints& axes) {
        Value* by_head = Add(op::Reshape{}, {project(x), Indices({batch, tokens, heads, depth})});
        return Add(op::Transpose{}, {by_head, Indices(axes)});
      };
      Value* scores = Add(op::MatMul{}, {split({0, 2, 1, 3}), split({0, 2, 3, 1})});
      if (Chance(0.7)) scores = Add(op::Binary{}, {scores, Input({batch, 1, 1, tokens})});
      Value* mixed = Add(op::MatMul{}, {Add(op::Softmax{}, {scores}), split({0, 2, 1, 3})});
      mixed = Add(op::Reshape{}, {Add(op::Transpose{}, {mixed, Indices({0, 2, 1, 3})}),
                                  Indices({batch, tokens, width})});
      Fetch(Add(NormBody{Chance(0.7)}.ToOp(),
                {Add(op::Binary{}, {project(mixed), x}), Indices({-1}),
                 Constant(Tensor::Scalar(DType::kF32, 1e-5)), Weights({width}), Weights({width})}));
    }
  }

  void LoneProduct() {
    const int64_t count = Chance(0.3) ? Between(2, 64) : 1, n = Channels(Real(Between(16, 4096))),
                  k = Channels(Real(Between(16, 4096)));
    if (!Fits(Real(count * n * k))) return LoneProduct();
    const int64_t m =
        Between(1, std::clamp(most_macs_ / Real(count * n * k), 1.0, 2048.0 / Real(count)));
    const op::MatMul product{.transpose_a = Chance(0.15), .transpose_b = Chance(0.25)};
    Ints right = product.transpose_b ? Ints{n, k} : Ints{k, n};
    if (count > 1) right.insert(right.begin(), count);
    Fetch(Add(product, {Input(product.transpose_a ? Ints{count, k, m} : Ints{count, m, k}),
                        count == 1 && Chance(0.7) ? Weights(right) : Input(right)}));
  }

 private:
  // The fewer the pixels, the more the channels.
  Ints Image(int64_t batch) {
    for (;;) {
      const int64_t side = Chance(0.5) ? 7 << Pick({0, 0, 1, 1, 1, 2, 2, 3, 4}) : Between(4, 150),
                    channels = Channels(Real(Between(500, 7000)) / Real(side));
      const double elements = Real(batch * side * side * channels);
      if (elements * Real(channels) * 9 <= 2 * most_macs_ && Fits(4 * elements) && channels <= 1024)
        return {batch, side, side, channels};
      if (Chance(0.02)) return {1, 4, 4, 8};
    }
  }

  Value* Stem(int64_t batch) {
    const int64_t size = Pick({3, 3, 5, 7}), outputs = Channels(Real(Between(16, 64))),
                  stride = Pick({1, 2, 2, 2});
    const int64_t side = std::min(
        Between(64, 320),
        static_cast<int64_t>(std::sqrt(most_macs_ / Real(batch * outputs * outputs * 9))) * stride +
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
        if (Real(Product(sizes)) > most_macs_ / 2000) return x;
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
        Real(x->shape().elements().value()) * Real(channels) * 9 > 3 * most_macs_)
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

  double most_macs_;
};

}  // namespace

absl::StatusOr<SyntheticGraphs> SyntheticGraphs::Create(double most_macs) {
  const auto count = static_cast<int64_t>(std::clamp(most_macs / 8, 2e7, 6e7));
  ASSIGN_OR_RETURN(Tensor values, Tensor::Allocate(DType::kF32, {count}));
  // At this scale, values neither overflow nor become denormal within a few dozen layers.
  // NOLINTNEXTLINE(bugprone-random-generator-seed): results must repeat.
  std::minstd_rand random;
  std::generate_n(values.mutable_data<float>(), count,
                  [&] { return std::uniform_real_distribution(-0.05F, 0.05F)(random); });
  return SyntheticGraphs(std::move(values), most_macs);
}

absl::StatusOr<SyntheticGraph> SyntheticGraphs::Draw(uint32_t seed) const {
  Drawing drawing(values_, seed, most_macs_);
  // In turns, so that a short calibration has some of each.
  const uint32_t turn = seed % 30;
  if (turn >= 24) {
    const bool is_network = turn % 3 == 0, is_late = seed / 30 % 2 != 0;
    is_network                 ? drawing.Network()
    : turn == 25 || turn == 29 ? drawing.AttentionLayers()
                               : drawing.LoneProduct();
    ASSIGN_OR_RETURN(SyntheticGraph synthetic,
                     std::move(drawing).Finish(/*wants_optimizing=*/true));
    const bool is_narrow = turn == 28 || (turn == 25 && is_late);
    RETURN_IF_ERROR(turn == 29 || (turn == 27 && is_late)
                        ? TrainSynthetic(synthetic)
                        : QuantizeSynthetic(synthetic, !is_narrow,
                                            turn == 28 && is_late ? DType::kI4 : DType::kI8));
    return synthetic;
  }
  if (turn % 6 == 0) {
    drawing.Network();
    return std::move(drawing).Finish(/*wants_optimizing=*/turn != 18);
  }
  if (turn == 1) {
    drawing.TrainingStep();
  } else if (turn == 3) {
    drawing.Stream();
  } else if (turn == 5) {
    drawing.AttentionLayers();
  } else if (turn % 12 == 2) {
    drawing.LoneProduct();
  } else {
    drawing.LoneConvolution();
  }
  return std::move(drawing).Finish(/*wants_optimizing=*/turn != 1 || drawing.Chance(0.8));
}

absl::StatusOr<SyntheticGraph> SyntheticGraphs::DrawBlock(uint32_t seed) const {
  Drawing drawing(values_, seed, most_macs_);
  drawing.LoneBlock();
  return std::move(drawing).Finish(/*wants_optimizing=*/true);
}

}  // namespace grapnel
