// Networks of tokens: encoders, a language model's steps, and recurrent layers.

#include <algorithm>
#include <cmath>

#include "calibration/synthetic/families.h"
#include "costs/products.h"

namespace grapnel {
namespace {

class SequenceLayers : public SyntheticLayers {
 public:
  using SyntheticLayers::SyntheticLayers;

  // Two layers at unrelated sizes. Some attend within many small windows, as models of images do.
  void Encoder() {
    for (int layer = 0; layer < 2; ++layer) {
      const int64_t heads = Between(1, 16),
                    depth = Pick({8, 16, 24, 32, 32, 32, 48, 64, 64, 64, 128}),
                    width = heads * depth;
      const double rows = std::clamp(most_macs() / Real(3 * width * width), 4.0, 4096.0);
      const bool has_windows = Chance(0.35);
      const int64_t tokens = has_windows ? Pick({16, 49, 49, 64, 144})
                                         : Between(std::min(rows, 8.0), std::min(rows, 800.0)),
                    batch = has_windows || Chance(0.3)
                                ? Between(1, std::max(rows / Real(tokens), 1.0))
                                : 1;
      if (!Fits(Real(4 * width * width)) || !Fits(Real(batch * heads * tokens * tokens))) continue;
      Value* x = Input({batch, tokens, width});
      x = Add(op::Binary{}, {Linear(SelfAttention(Norm(x), heads), width), x});
      Value* hidden = Activate(
          Linear(Norm(x), width * Pick({2, 3, 4, 4})),
          Pick({UnaryKind::kGelu, UnaryKind::kGelu, UnaryKind::kGeluTanh, UnaryKind::kRelu}));
      Fetch(Add(op::Binary{}, {Linear(hidden, width), x}));
    }
  }

  // A layer that extends its cache by one token, or by a stretch of a prompt.
  void Decoder() {
    const int64_t depth = Pick({64, 64, 128}), shared_heads = Between(1, 8),
                  heads = std::min(shared_heads * Pick({1, 2, 3, 4}),
                                   2048 / depth / shared_heads * shared_heads),
                  width = heads * depth, inner = RoundUp(width * Between(20, 36) / 10, 64);
    const int64_t batch = Pick({1, 1, 1, 2, 4}),
                  tokens = Chance(0.6)
                               ? 1
                               : Between(2, std::clamp(most_macs() / Real(batch * width * inner),
                                                       2.0, 512.0)),
                  past = Between(8, 4096 / Real(batch));
    if (!Fits(Real(width * inner))) return Decoder();
    Value *x = Input({batch, tokens, width}), *normal = Norm(x, /*centers=*/false);
    const auto project = [&](int64_t count) {
      return ByHead(Add(op::MatMul{}, {normal, Weights({width, count * depth})}), count);
    };
    const auto extend = [&](Value* fresh) {
      Value* whole = Add(op::Concat{}, {Input({batch, shared_heads, past, depth}), fresh,
                                        Constant(Tensor::Scalar(DType::kI32, 2))});
      Fetch(whole);
      return Reshape(whole, {batch, shared_heads, 1, past + tokens, depth});
    };
    Value *q = Reshape(Rotate(project(heads)),
                       {batch, shared_heads, heads / shared_heads, tokens, depth}),
          *k = extend(Rotate(project(shared_heads))), *v = extend(project(shared_heads));
    Value* mixed = Attend(q, Transpose(k, {0, 1, 2, 4, 3}), v, Input({tokens, past + tokens}));
    mixed = Reshape(Transpose(mixed, {0, 3, 1, 2, 4}), {batch, tokens, width});
    x = Add(op::Binary{}, {Add(op::MatMul{}, {mixed, Weights({width, width})}), x});
    normal = Norm(x, /*centers=*/false);
    const auto widen = [&] { return Add(op::MatMul{}, {normal, Weights({width, inner})}); };
    Value* gate = Activate(widen(), UnaryKind::kSwish);
    Value* gated = Add(op::Binary{BinaryKind::kMul}, {gate, widen()});
    x = Add(op::Binary{}, {Add(op::MatMul{}, {gated, Weights({inner, width})}), x});
    // The product with a vocabulary is the one whose weights no cache could hold.
    const int64_t words = Between(1.5e7, 3e7) / width;
    Fetch(tokens == 1 && Chance(0.3) && Fits(Real(words * width))
              ? Add(op::MatMul{}, {x, Weights({width, words})})
              : x);
  }

  void Experts() {
    const int64_t hidden = 64 * Between(4, 16), width = 64 * Between(2, 16),
                  experts = Between(4, 16), picks = Pick({1, 2, 4}),
                  tokens = Between(
                      1, std::clamp(most_macs() / Real(6 * picks * hidden * width), 1.0, 256.0));
    if (!Fits(Real(3 * experts * hidden * width))) return Experts();
    Value* x = Input({tokens, hidden});
    Value* shares = Add(op::Route{picks}, {Add(op::MatMul{}, {x, Weights({hidden, experts})})});
    Fetch(Add(op::Experts{}, {x, shares->node()->output(shares->node()->output_count() - 1), shares,
                              Weights({experts, width, hidden}), Weights({experts, width, hidden}),
                              Weights({experts, hidden, width})}));
  }

  void Recurrence() {
    for (int layer = 0; layer < 3; ++layer) {
      const op::Recurrent cell{.cell = Pick({Cell::kLstm, Cell::kLstm, Cell::kGru}),
                               .resets_product = true};
      const int64_t n = Channels(Real(Between(32, 640))), batch = Chance(0.4) ? 1 : Between(2, 64),
                    steps = Between(
                        4, std::clamp(most_macs() / Real(16 * std::max<int64_t>(batch, 8) * n * n),
                                      4.0, 100.0));
      std::vector<Value*> operands = {Linear(Input({steps, batch, n}), cell.gates() * n),
                                      Weights({n, (cell.cell == Cell::kGru ? 2 : 4) * n}),
                                      Input({batch, n})};
      operands.push_back(cell.cell == Cell::kGru ? Weights({n, n}) : Input({batch, n}));
      if (cell.cell == Cell::kGru) operands.push_back(Weights({n}));
      Fetch(Add(cell, operands));
    }
  }

 private:
  // From [batch, tokens, width] to [batch, heads, tokens, depth].
  Value* ByHead(Value* x, int64_t heads, const Ints& axes = {0, 2, 1, 3}) {
    const Ints sizes = x->shape().sizes();
    return Transpose(Reshape(x, {sizes[0], sizes[1], heads, sizes[2] / heads}), axes);
  }

  Value* Attend(Value* q, Value* k, Value* v, Value* bias) {
    Value* scores = Add(op::MatMul{}, {q, k});
    if (bias != nullptr) scores = Add(op::Binary{}, {scores, bias});
    return Add(op::MatMul{}, {Add(op::Softmax{}, {scores}), v});
  }

  Value* SelfAttention(Value* x, int64_t heads) {
    const Ints sizes = x->shape().sizes();
    const int64_t tokens = sizes[1], width = sizes[2];
    Value* joint = Chance(0.5) ? Linear(x, 3 * width) : nullptr;
    const auto project = [&](int64_t which) {
      return joint != nullptr ? Part(joint, which * width, width) : Linear(x, width);
    };
    Value *q = ByHead(project(0), heads), *k = ByHead(project(1), heads, {0, 2, 3, 1}),
          *v = ByHead(project(2), heads);
    // Linear attention multiplies the keys by the values first, and has no softmax between.
    Value* mixed = Chance(0.12)  ? Add(op::MatMul{}, {q, Add(op::MatMul{}, {k, v})})
                   : Chance(0.4) ? Attend(q, k, v, nullptr)
                                 : Attend(q, k, v,
                                          Chance(0.5) ? Input({sizes[0], 1, 1, tokens})
                                                      : Weights({heads, tokens, tokens}));
    return Reshape(Transpose(mixed, {0, 2, 1, 3}), sizes);
  }

  // Rotary positions, on [batch, heads, tokens, depth].
  Value* Rotate(Value* x) {
    const int64_t depth = ChannelsOf(x), tokens = x->shape()[2].value();
    const auto by_angle = [&](Value* value) {
      return Add(op::Binary{BinaryKind::kMul}, {value, Input({tokens, depth})});
    };
    Value* second = Activate(Part(x, depth / 2, depth / 2), UnaryKind::kNeg);
    Value* turned = by_angle(Concat({second, Part(x, 0, depth / 2)}));
    return Add(op::Binary{}, {by_angle(x), turned});
  }
};

}  // namespace

Drawn DrawEncoder(const DrawingSpace& space) { return DrawWith(space, &SequenceLayers::Encoder); }
Drawn DrawDecoder(const DrawingSpace& space) { return DrawWith(space, &SequenceLayers::Decoder); }
Drawn DrawExperts(const DrawingSpace& space) { return DrawWith(space, &SequenceLayers::Experts); }
Drawn DrawRecurrence(const DrawingSpace& space) {
  return DrawWith(space, &SequenceLayers::Recurrence);
}

}  // namespace grapnel
