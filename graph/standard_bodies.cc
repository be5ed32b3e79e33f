#include "graph/standard_bodies.h"

#include <algorithm>
#include <vector>

#include "graph/attributes.h"

namespace grapnel {
namespace {

// Adds a step, and gives the position of its result.
class StepWriter {
 public:
  explicit StepWriter(int64_t operand_count) : next_(operand_count) {}

  int64_t operator()(Op op, Ints operands) {
    steps_.push_back({std::move(op), std::move(operands)});
    return next_++;
  }
  int64_t operator()(BinaryKind kind, int64_t a, int64_t b) {
    return (*this)(op::Binary{kind}, {a, b});
  }

  op::Composite Finish(CompositeKind kind) {
    return {kind, std::make_shared<const std::vector<CompositeStep>>(std::move(steps_))};
  }

 private:
  std::vector<CompositeStep> steps_;
  int64_t next_;
};

op::Composite Spell(const NormBody& body) {
  using enum BinaryKind;
  using enum NormBody::Operand;
  StepWriter step(kOperandCount + body.adds_residual);
  const op::Reduce mean{ReduceKind::kMean, /*keep_dims=*/true};
  int64_t x = body.adds_residual ? step(kAdd, kX, NormBody::kResidual) : int64_t{kX};
  if (body.centers) x = step(kSub, x, step(mean, {x, kAxes}));
  const int64_t variance = step(mean, {step(op::Unary{UnaryKind::kSquare}, {x}), kAxes});
  const int64_t inverse = step(op::Unary{UnaryKind::kRsqrt}, {step(kAdd, variance, kEpsilon)});
  step(kAdd, step(kMul, step(kMul, x, inverse), kScale), kBias);
  return step.Finish(body.centers ? CompositeKind::kLayerNorm : CompositeKind::kRmsNorm);
}

// exp(score - m) / (exp(sink - m) + the sum of those), where m is the highest of them all.
int64_t SoftmaxWithSinks(StepWriter& step, int64_t scores, int64_t sinks) {
  using enum BinaryKind;
  const auto over_keys = [&](ReduceKind kind, int64_t x) {
    return step(op::Reduce{kind, /*keep_dims=*/true}, {x, sinks + 1});
  };
  const int64_t highest = step(kMax, over_keys(ReduceKind::kMax, scores), sinks);
  const auto raised = [&](int64_t x) {
    return step(op::Unary{UnaryKind::kExp}, {step(kSub, x, highest)});
  };
  const int64_t weights = raised(scores), drained = raised(sinks);
  return step(kDiv, weights, step(kAdd, over_keys(ReduceKind::kSum, weights), drained));
}

op::Composite Spell(const AttentionBody& body) {
  using enum BinaryKind;
  using enum AttentionBody::Operand;
  StepWriter step(body.operand_count());
  const int64_t q = step(op::Transpose{}, {kQ, kQAxes});
  const auto in_floats = [&](int64_t cache) {
    return body.widens_cache ? step(op::Cast{DType::kF32}, {cache}) : cache;
  };
  const int64_t k = step(kMul, step(op::Transpose{}, {in_floats(kK), kKAxes}), kScale);
  int64_t v = step(op::Transpose{}, {in_floats(kV), kVAxes});
  if (body.slices_values)
    v = step(op::Slice{}, {v, body.slice_operand(), body.slice_operand() + 1});
  int64_t scores = step(op::MatMul{}, {q, k});
  if (body.caps)
    scores = step(kMul, step(op::Unary{UnaryKind::kTanh}, {scores}), body.cap_operand());
  if (body.adds_positions) scores = step(kAdd, scores, body.positions_operand());
  const int64_t condition = body.condition_operand(), fill = condition + 1;
  if (body.fills == body.kWhereTrue) scores = step(op::Select{}, {condition, fill, scores});
  if (body.fills == body.kWhereFalse) scores = step(op::Select{}, {condition, scores, fill});
  if (body.adds_bias) scores = step(kAdd, scores, body.bias_operand());
  int64_t weights = body.has_sinks ? SoftmaxWithSinks(step, scores, body.sinks_operand())
                                   : step(op::Softmax{}, {scores});
  if (body.replaces_nan)
    weights = step(op::Select{},
                   {step(kNotEqual, weights, weights), body.replacement_operand(), weights});
  step(op::Transpose{}, {step(op::MatMul{}, {weights, v}), kResultAxes});
  return step.Finish(CompositeKind::kAttention);
}

op::Composite Spell(const RotaryBody& body) {
  using enum BinaryKind;
  using enum RotaryBody::Operand;
  StepWriter step(body.operand_count());
  const int64_t x = step(op::Transpose{}, {kX, kAxes});
  const int64_t rows = body.interleaves ? step(op::Reshape{}, {x, RotaryBody::kPairSizes}) : x;
  const int64_t first = step(op::Slice{}, {rows, kFirstBegin, kSizes});
  const int64_t second = step(op::Slice{}, {rows, kSecondBegin, kSizes});
  int64_t swapped =
      step(op::Concat{}, {step(op::Unary{UnaryKind::kNeg}, {second}), first, kLastAxis});
  if (body.interleaves) swapped = step(op::Reshape{}, {swapped, RotaryBody::kRowSizes});
  const int64_t straight = step(kMul, x, kCosines);
  step(kAdd, straight, step(kMul, swapped, kSines));
  return step.Finish(CompositeKind::kRotary);
}

// Every form of one body. Composites share these steps, so most are recognized by their address.
template <typename Body>
class Spellings {
 public:
  explicit Spellings(const std::vector<Body>& bodies) {
    for (const Body& body : bodies) all_.emplace_back(body, Spell(body));
  }

  op::Composite OpOf(const Body& body) const {
    return std::ranges::find(all_, body, &Entry::first)->second;
  }
  std::optional<Body> BodyOf(const op::Composite& composite) const {
    for (const auto& [body, spelled] : all_) {
      if (spelled.steps == composite.steps) return body;
    }
    // A decoder asks on each step, and writing the steps out is slow, so the wiring comes first.
    for (const auto& [body, spelled] : all_) {
      if (spelled.kind == composite.kind &&
          std::ranges::equal(*spelled.steps, *composite.steps, {}, &CompositeStep::operands,
                             &CompositeStep::operands) &&
          ToText(spelled).attributes == ToText(composite).attributes)
        return body;
    }
    return std::nullopt;
  }

 private:
  using Entry = std::pair<Body, op::Composite>;
  std::vector<Entry> all_;
};

const Spellings<NormBody>& NormSpellings() {
  static const auto* const all =
      new Spellings<NormBody>({{true, false}, {false, false}, {true, true}, {false, true}});
  return *all;
}

const Spellings<RotaryBody>& RotarySpellings() {
  static const auto* const all =
      new Spellings(std::vector<RotaryBody>{{.interleaves = false}, {.interleaves = true}});
  return *all;
}

const Spellings<AttentionBody>& AttentionSpellings() {
  static const auto* const all = [] {
    using enum AttentionBody::Filling;
    std::vector<AttentionBody> bodies;
    for (int flags = 0; flags < 128; ++flags) {
      const auto has = [&](int bit) { return (flags >> bit & 1) != 0; };
      for (const AttentionBody::Filling fills : {kNowhere, kWhereTrue, kWhereFalse})
        bodies.push_back({fills, has(0), has(1), has(2), has(3), has(4), has(5), has(6)});
    }
    return new Spellings(bodies);
  }();
  return *all;
}

}  // namespace

op::Composite NormBody::ToOp() const { return NormSpellings().OpOf(*this); }
std::optional<NormBody> NormBody::Of(const op::Composite& composite) {
  return NormSpellings().BodyOf(composite);
}

Ints RotaryBody::HalvedSizes(Ints dims) const {
  if (!interleaves) return dims;
  dims.back() /= 2;
  dims.push_back(2);
  return dims;
}
RotaryBody::Halves RotaryBody::HalvesOf(const Ints& dims) {
  Halves halves{Ints(dims.size()), Ints(dims.size()), Ints(dims.size(), -1)};
  halves.second_begin.back() = halves.sizes.back() = dims.back() / 2;
  return halves;
}
op::Composite RotaryBody::ToOp() const { return RotarySpellings().OpOf(*this); }
std::optional<RotaryBody> RotaryBody::Of(const op::Composite& composite) {
  return RotarySpellings().BodyOf(composite);
}

op::Composite AttentionBody::ToOp() const { return AttentionSpellings().OpOf(*this); }
std::optional<AttentionBody> AttentionBody::Of(const op::Composite& composite) {
  return AttentionSpellings().BodyOf(composite);
}

}  // namespace grapnel
