#include <cmath>

#include "graph/editing/pattern.h"
#include "graph/standard_bodies.h"
#include "optimizers/fusion/attention_operands.h"
#include "optimizers/passes.h"

// Attention's scores grow with the square of the sequence, and separate ops write and read them
// several times. Starting at a softmax, this walks out to the two products and takes in the scales,
// masks and transposes on the way.
//
//   transpose(matmul(softmax(matmul(q', k') / 8 + mask), v'))  ->  attention(q, k, v, ..., mask)

namespace grapnel::passes {
namespace {

class AttentionFinder {
 public:
  AttentionFinder(Rewriter& rewriter, Node* softmax) : rewriter_(&rewriter), softmax_(softmax) {}

  absl::Status Fuse() {
    Node* mixing = FindMixing();
    Node* scoring = mixing != nullptr ? FindScoring(softmax_->input(0)) : nullptr;
    if (scoring == nullptr) {
      if (mixing != nullptr)
        rewriter_->RecordRefusal(softmax_, "attention",
                                 absl::StrCat(Quoted(stopped_at_->name()), obstacle_));
      return absl::OkStatus();
    }
    const op::MatMul &first = *scoring->As<op::MatMul>(), &second = *mixing->As<op::MatMul>();
    Transposed q = FindSource(scoring->input(0), first.transpose_a, /*takes_scales=*/true),
               k = FindSource(scoring->input(1), first.transpose_b, /*takes_scales=*/true),
               v = FindSource(mixing->input(1), second.transpose_b, /*takes_scales=*/false);
    if (!std::isnormal(static_cast<float>(scale_))) return absl::OkStatus();

    if (rewriter_->awaits_sizes &&
        (MayGoOnAtKnownSizes(q) || MayGoOnAtKnownSizes(k) || MayGoOnAtKnownSizes(v)))
      return absl::OkStatus();

    Value* result = mixing->output();
    Ints result_axes = Transposed(result).axes;
    Node* reader = SoleReader(result);
    const Tensor* permutation =
        reader != nullptr && reader->Is<op::Transpose>() ? ConstantOf(reader->input(1)) : nullptr;
    if (permutation != nullptr && permutation->ToInts().back() == result_axes.back()) {
      result = reader->output();
      result_axes = permutation->ToInts();
      absorbed_.push_back(reader);
    }

    Builder build(rewriter_->graph(), *result->node());
    std::vector<Value*> optional = {
        condition_,
        fill_,
        window_axes_.empty() ? bias_ : BiasOfJoinedWindows(build),
        replacement_,
        cap_ ? build.Constant("cap", Tensor::Scalar(DType::kF32, *cap_)) : nullptr,
        positions_};
    RETURN_IF_ERROR(build.status());
    std::erase(optional, nullptr);
    const Shape& scores = softmax_->output()->shape();
    const auto is_static = [](const Value* value) { return value->shape().is_static(); };
    const bool may_split = std::ssize(q.axes) == scores.rank() && is_static(q.source) &&
                           is_static(result) &&
                           std::ranges::all_of(optional, [](const Value* mask) {
                             return mask->shape().SizesWithOneOpen().has_value();
                           });
    const std::optional<HeadGroups> groups =
        may_split ? HeadGroups::Take(scores, k, v, absorbed_) : std::nullopt;
    if (groups) {
      groups->Split(build, q);
      for (Transposed* shared : {&k, &v}) shared->StepOverUnitAxis(build);
      for (Value*& operand : optional) operand = groups->Split(build, operand);
      result_axes = groups->Split(result_axes);
    }
    const auto list = [&](const Ints& axes) {
      return build.Constant("axes", Tensor::Indices(axes));
    };
    std::vector<Value*> operands = {
        q.source,          k.source,
        v.source,          list(q.axes),
        list(k.axes),      list(v.axes),
        list(result_axes), build.Constant("scale", Tensor::Scalar(DType::kF32, scale_))};
    operands.insert(operands.end(), optional.begin(), optional.end());
    Node* attention = build.AddNode("attention", body_.ToOp(), operands);
    if (groups && attention != nullptr) build.Reshape(attention->output(), result->shape().sizes());
    std::erase(absorbed_, result->node());
    absorbed_.push_back(result->node());
    return rewriter_->ReplaceIfOneKernelPays(absorbed_, build, attention);
  }

 private:
  static bool IsPlainProduct(const Node& node) {
    return node.Is<op::MatMul>() && node.As<op::MatMul>()->epilogue.empty() && !node.pinned() &&
           node.input(0)->shape().ranked() && node.input(1)->shape().ranked();
  }

  // Whether sizes could let the walk back pass a reshape of moved data, a scale, or a transpose
  // whose shape alone is read by others.
  static bool MayGoOnAtKnownSizes(const Transposed& operand) {
    const Node& node = *operand.source->node();
    if (node.Is<op::Reshape>()) return node.input(0)->node()->Is<op::Transpose, op::BroadcastTo>();
    const auto is_number = [](const Value* value) { return value->shape().elements() == 1; };
    return node.Is<op::Transpose>() ||
           (node.Is<op::Binary>() && std::ranges::any_of(node.inputs(), is_number));
  }

  // The product of the weights with the values. Exporters may first zero the rows that a mask has
  // turned into NaN.
  Node* FindMixing() {
    using match::Same;
    Value* weights = softmax_->output();
    absorbed_ = {softmax_};
    const auto is_nan =
        match::Inner(match::Binary(BinaryKind::kNotEqual, Same(&weights), Same(&weights)));
    const auto guard =
        match::OpWhere<op::Select>([](const op::Select& select) { return select.broadcasts; },
                                   is_nan, match::Any(&replacement_), Same(&weights));
    for (const Use& use : softmax_->output()->uses()) {
      if (softmax_->output()->uses().size() != 3 || !use.node->Is<op::Select>() ||
          !guard(use.node->output()))
        continue;
      body_.replaces_nan = true;
      absorbed_.insert(absorbed_.end(), {use.node->input(0)->node(), use.node});
      weights = use.node->output();
      break;
    }
    if (!body_.replaces_nan) replacement_ = nullptr;
    Node* product = SoleReader(weights);
    if (product == nullptr || !IsPlainProduct(*product) || product->input(0) != weights ||
        product->As<op::MatMul>()->transpose_a)
      return nullptr;
    return absorbed_.emplace_back(product);
  }

  // Steps back over a product or a quotient with one number.
  bool TakeScale(Value*& value) {
    using match::Any, match::AnyScalar;
    Value* unscaled = nullptr;
    double number = 0;
    const bool divides = match::Div(Any(&unscaled), AnyScalar(&number))(value);
    if (!(divides || match::Mul(Any(&unscaled), AnyScalar(&number))(value)) ||
        unscaled->shape() != value->shape())
      return false;
    scale_ *= divides ? 1 / number : number;
    absorbed_.push_back(std::exchange(value, unscaled)->node());
    return true;
  }

  // The product of queries and keys. Going back from the softmax, a bias may come before a filling,
  // then a bias by position, and all those before the scales. Either operand of a sum could be the
  // scores, so it tries each.
  Node* FindScoring(Value* scores) {
    Node* node = scores->node();
    if (!IsAbsorbable(scores)) return Stop(scores, " has another reader");
    if (IsPlainProduct(*node)) return absorbed_.emplace_back(node);
    if (absorbed_.size() > kMostAbsorbed) return Stop(scores, " is too far from a matmul");
    if (Value* unscaled = scores; TakeScale(unscaled)) {
      is_past_masks_ = true;
      return FindScoring(unscaled);
    }
    if (Value* unmasked = TakeWindowMask(scores)) return FindScoring(unmasked);
    // A soft cap is cap * tanh(scores / cap).
    if (node->Is<op::Unary>() && node->As<op::Unary>()->kind == UnaryKind::kTanh && !cap_ &&
        TakesEveryForm()) {
      cap_ = std::exchange(scale_, 1);
      body_.caps = is_past_masks_ = true;
      absorbed_.push_back(node);
      return FindScoring(node->input(0));
    }
    const auto* binary = node->As<op::Binary>();
    const auto* select = node->As<op::Select>();
    const bool is_masked = bias_ != nullptr || condition_ != nullptr;
    const bool adds =
        binary != nullptr && binary->kind == BinaryKind::kAdd && (!is_masked || TakesEveryForm());
    const bool fills = select != nullptr && select->broadcasts && condition_ == nullptr;
    Stop(scores, " is not a scale, a mask or the product of queries and keys");
    if (is_past_masks_ || (!adds && !fills)) return nullptr;
    const int first = fills ? 1 : 0;
    for (const int taken : {first, first + 1}) {
      Value* other = node->input(2 * first + 1 - taken);
      // A mask's sizes can seldom be proved equal to the scores'. The body broadcasts as this does.
      if (!node->input(taken)->shape().ranked() ||
          node->input(taken)->shape().Contradicts(scores->shape()) ||
          (fills && other->shape().elements() != 1))
        continue;
      AttentionFinder trial = *this;
      trial.absorbed_.push_back(node);
      if (fills) {
        trial.body_.fills = taken == 2 ? AttentionBody::kWhereTrue : AttentionBody::kWhereFalse;
        trial.condition_ = node->input(0), trial.fill_ = other;
      } else if (is_masked) {
        trial.body_.adds_positions = trial.is_past_masks_ = true, trial.positions_ = other;
      } else {
        trial.body_.adds_bias = true, trial.bias_ = other;
      }
      if (Node* product = trial.FindScoring(node->input(taken))) {
        *this = std::move(trial);
        return product;
      }
    }
    return nullptr;
  }

  // Only the CPU's forward kernel has a cap and a second bias.
  bool TakesEveryForm() const {
    return rewriter_->target() == Target::kCpu && !rewriter_->awaits_gradients;
  }

  // Attention within windows splits the first axis of its scores in two, adds a mask for each
  // window, and joins the axes again. This gives the scores before that, or null.
  Value* TakeWindowMask(Value* scores) {
    using match::Any, match::Inner, match::OpOf;
    Value *unmasked = nullptr, *mask = nullptr;
    const auto sum = Inner(match::Add(Inner(OpOf<op::Reshape>(Any(&unmasked))), Any(&mask)));
    if (bias_ != nullptr || condition_ != nullptr || is_past_masks_ ||
        !OpOf<op::Reshape>(sum)(scores))
      return nullptr;
    Value* masked = scores->node()->input(0);
    const Shape &joined = scores->shape(), &split = masked->shape();
    if (!joined.is_static() || !split.is_static() || !mask->shape().is_static() ||
        unmasked->shape() != joined || joined.rank() < 3 || split.rank() != joined.rank() + 1 ||
        !std::equal(joined.dims().begin() + 1, joined.dims().end(), split.dims().begin() + 2))
      return nullptr;
    window_axes_ = {split[0].value(), split[1].value()};
    body_.adds_bias = true, bias_ = mask;
    absorbed_.insert(absorbed_.end(),
                     {scores->node(), masked->node(),
                      masked->node()->input(masked->node()->input(0) == mask)->node()});
    return unmasked;
  }

  Value* BiasOfJoinedWindows(Builder& build) const {
    Ints sizes = bias_->shape().sizes();
    sizes.insert(sizes.begin(), softmax_->output()->shape().rank() + 1 - sizes.size(), 1);
    std::ranges::copy(window_axes_, sizes.begin());
    Value* each = bias_->shape().elements() == Product(sizes)
                      ? bias_
                      : build.Add(op::BroadcastTo{},
                                  {bias_, build.Constant("sizes", Tensor::Indices(sizes))});
    sizes[1] *= sizes[0];
    return build.Reshape(each, Ints(sizes.begin() + 1, sizes.end()));
  }

  Node* Stop(const Value* value, std::string_view obstacle) {
    stopped_at_ = value, obstacle_ = obstacle;
    return nullptr;
  }

  Transposed FindSource(Value* factor, bool is_transposed, bool takes_scales) {
    Transposed found(factor);
    if (is_transposed) std::swap(found.axes.end()[-2], found.axes.back());
    while (IsAbsorbable(found.source)) {
      if (!(takes_scales && TakeScale(found.source)) && !found.StepBack(absorbed_)) break;
    }
    return found;
  }

  static constexpr size_t kMostAbsorbed = 16;

  Rewriter* rewriter_;
  Node* softmax_;
  AttentionBody body_;
  std::vector<Node*> absorbed_;
  double scale_ = 1;
  std::optional<double> cap_;
  Value *condition_ = nullptr, *fill_ = nullptr, *bias_ = nullptr, *replacement_ = nullptr,
        *positions_ = nullptr;
  Ints window_axes_;  // The two sizes that the bias has for the scores' first axis.
  bool is_past_masks_ = false;
  const Value* stopped_at_ = nullptr;
  std::string_view obstacle_;
};

// Attention that came whole may read its keys and values through a transpose, and perhaps a new
// unit axis, as it does once a session stores a cache in another order. The kernel can read them
// where they lie.
absl::Status AbsorbTransposes(Rewriter& rewriter, Node* attention) {
  using enum AttentionBody::Operand;
  Builder build(rewriter.graph(), *attention);
  std::vector<Value*> operands = attention->inputs();
  for (const auto& [values, axes] : {std::pair{kK, kKAxes}, {kV, kVAxes}}) {
    const Node& producer = *operands[values]->node();
    const std::optional<Ints> order = operands[axes]->facts.KnownInts();
    if (!producer.Is<op::ExpandDims, op::Transpose>() || producer.pinned() ||
        !producer.output()->shape().ranked() || !order || std::ranges::min(*order) < 0)
      continue;
    const std::optional<Ints> listed = producer.input(1)->facts.KnownInts();
    if (!listed) continue;
    Transposed operand(operands[values]);
    operand.axes = *order;
    if (std::vector<Node*> passed; !operand.StepBack(passed) && producer.Is<op::ExpandDims>()) {
      operand.unit_axis = static_cast<int>(listed->front());
      operand.StepOverUnitAxis(build);
    }
    if (operand.source == operands[values]) continue;
    operands[values] = operand.source;
    operands[axes] = build.Constant("axes", Tensor::Indices(operand.axes));
  }
  if (build.added().empty()) return build.status();
  return rewriter.Replace(attention, build, build.Add("attention", attention->op(), operands));
}

// The f16 tensor that `value` widens, in the shape of `value`. Null if there is none.
Value* HalvesBehind(Builder& build, const Value* value) {
  const Node& node = *value->node();
  if (node.pinned()) return nullptr;
  if (node.Is<op::Cast>()) return node.input(0)->dtype() == DType::kF16 ? node.input(0) : nullptr;
  if (!node.Is<op::ExpandDims, op::Reshape>() || !node.input(0)->node()->Is<op::Cast>())
    return nullptr;
  Value* halves = HalvesBehind(build, node.input(0));
  return halves != nullptr ? build.Add(node.op(), {halves, node.input(1)}) : nullptr;
}

// attention(q, cast(k), cast(v))  ->  attention(q, k, v), which widens what it reads
absl::Status AbsorbWidening(Rewriter& rewriter, Node* attention) {
  using enum AttentionBody::Operand;
  std::optional<AttentionBody> body = AttentionBody::Of(*attention->As<op::Composite>());
  if (!body || body->widens_cache || attention->output()->dtype() != DType::kF32)
    return absl::OkStatus();
  Builder build(rewriter.graph(), *attention);
  std::vector<Value*> operands = attention->inputs();
  for (const int cache : {kK, kV}) operands[cache] = HalvesBehind(build, operands[cache]);
  body->widens_cache = true;
  const bool are_halves = operands[kK] != nullptr && operands[kV] != nullptr;
  Value* widening = are_halves ? build.Add("attention", body->ToOp(), operands) : nullptr;
  if (widening != nullptr && rewriter.Price(*widening->node()).kernel.IsOnePass())
    return rewriter.Replace(attention, build, widening);
  rewriter.Discard(build);
  return build.status();
}

}  // namespace

absl::Status FuseAttention(Rewriter& rewriter) {
  if (rewriter.writes_standard()) return absl::OkStatus();
  const bool takes_every_form = rewriter.target() == Target::kCpu && !rewriter.awaits_gradients;
  RETURN_IF_ERROR(rewriter.ForEachNode([&](Node* node) {
    if (const auto* whole = node->As<op::Composite>();
        whole != nullptr && takes_every_form && !node->pinned() && AttentionBody::Of(*whole))
      return AbsorbTransposes(rewriter, node);
    const auto* softmax = node->As<op::Softmax>();
    if (softmax == nullptr || softmax->log || node->pinned() ||
        node->output()->dtype() != DType::kF32)
      return absl::OkStatus();
    return AttentionFinder(rewriter, node).Fuse();
  }));
  if (!takes_every_form) return absl::OkStatus();
  return rewriter.ForEachNode([&](Node* node) {
    return node->Is<op::Composite>() && !node->pinned() ? AbsorbWidening(rewriter, node)
                                                        : absl::OkStatus();
  });
}

}  // namespace grapnel::passes
