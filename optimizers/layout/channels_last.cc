#include <algorithm>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "graph/addressing/indexing.h"
#include "graph/editing/pattern.h"
#include "graph/op_traits.h"
#include "optimizers/fusion/norm_patterns.h"
#include "optimizers/passes.h"
#include "optimizers/quantization/conversions.h"

// Each converted node ends in a transpose back. Its readers look through that transpose, so only
// those at the edges of a converted stretch survive.

namespace grapnel::passes {
namespace {

Ints ToLast(int rank) { return ChannelsLastPermutation(rank, Layout::kChannelsFirst); }

// The channels-last image that `value` is the channels-first form of, or null.
Value* ChannelsLastSource(const Value* value) {
  const Node* node = value->node();
  const Tensor* permutation =
      node->Is<op::Transpose>() && !node->pinned() ? ConstantOf(node->input(1)) : nullptr;
  const bool matches = permutation != nullptr && permutation->elements() > 2 &&
                       permutation->ToInts() == InversePermutation(ToLast(permutation->elements()));
  return matches ? node->input(0) : nullptr;
}

// The first `kept` sizes of x, then `rest`.
Value* ReshapeTail(Builder& build, Value* x, int kept, const std::vector<Value*>& rest) {
  Value* sizes = build.Add("shape", op::ShapeOf{}, {x});
  std::vector<Value*> parts = {build.Add("head", op::Slice{},
                                         {sizes, build.Constant("from", Tensor::Indices({0})),
                                          build.Constant("count", Tensor::Indices({kept}))})};
  parts.insert(parts.end(), rest.begin(), rest.end());
  parts.push_back(build.Constant("axis", Tensor::Scalar(DType::kI32, 0)));
  return build.Add("reshape", op::Reshape{}, {x, build.Add("sizes", op::Concat{}, parts)});
}

Value* ImageToLast(Builder& build, Value* image, Layout layout, int rank) {
  if (layout == Layout::kChannelsFirst && ChannelsLastSource(image) != nullptr)
    return ChannelsLastSource(image);
  const bool packed = layout == Layout::kPacked4;
  Value* moved = build.Transpose(image, ChannelsLastPermutation(rank + packed, layout));
  return packed ? ReshapeTail(build, moved, rank - 1,
                              {build.Constant("channels", Tensor::Indices({-1}))})
                : moved;
}

Value* ImageFromLast(Builder& build, Value* image, Layout layout, int rank) {
  const bool packed = layout == Layout::kPacked4;
  if (packed)
    image =
        ReshapeTail(build, image, rank - 1, {build.Constant("channels", Tensor::Indices({-1, 4}))});
  return build.Transpose(image, InversePermutation(ChannelsLastPermutation(rank + packed, layout)));
}

Value* Gather(Builder& build, Value* list, const Ints& positions) {
  return build.Add("reorder", op::Gather{},
                   {list, build.Constant("order", Tensor::Indices(positions)),
                    build.Constant("axis", Tensor::Scalar(DType::kI32, 0))});
}

Value* FilterToHwio(Builder& build, Value* filter, FilterLayout layout, int rank) {
  const bool packed = layout == FilterLayout::kPacked4;
  Value* moved = build.Transpose(filter, HwioPermutation(rank + packed, layout));
  if (!packed) return moved;
  Value* outputs = Gather(build, build.Add("shape", op::ShapeOf{}, {filter}), {0});
  return ReshapeTail(build, moved, rank - 2,
                     {build.Constant("channels", Tensor::Indices({-1})), outputs});
}

// Moves an op that has no layout of its own onto the channels-last side of its operands.
absl::Status SinkTranspose(Rewriter& rewriter, Node* node) {
  const auto transposed = std::ranges::find_if(node->inputs(), ChannelsLastSource);
  if (transposed == node->inputs().end()) return absl::OkStatus();
  const int rank = (*transposed)->shape().rank();
  const bool has_parameter = node->Is<op::Concat, op::Pad, op::Reduce>();
  const int parameter = !has_parameter           ? -1
                        : node->Is<op::Concat>() ? std::ssize(node->inputs()) - 1
                                                 : 1;
  const int images = has_parameter ? parameter : std::ssize(node->inputs());
  if (has_parameter && ConstantOf(node->input(parameter)) == nullptr) return absl::OkStatus();
  for (int i = 0; i < images; ++i) {
    const Shape& shape = node->input(i)->shape();
    if (shape.rank() != rank && (shape.rank() > rank || !shape.is_static()))
      return absl::OkStatus();
  }
  const Ints order = ToLast(rank), positions = InversePermutation(order);
  const auto* reduce = node->As<op::Reduce>();
  const bool drops_axes = reduce != nullptr && !reduce->keep_dims;
  // Dropping every spatial axis leaves the others in the order that both layouts share.
  if (drops_axes) {
    const std::vector<bool> reduced = *ResolveAxes(ConstantOf(node->input(1))->ToInts(), rank);
    if (std::count(reduced.begin() + 2, reduced.end(), false) > 0) return absl::OkStatus();
  }

  Builder build(rewriter.graph(), *node);
  std::vector<Value*> inputs = node->inputs();
  for (int i = 0; i < images; ++i) {
    if (inputs[i]->shape().rank() == 0) continue;
    if (inputs[i]->shape().rank() < rank) {
      Ints sizes = inputs[i]->shape().sizes();
      sizes.insert(sizes.begin(), rank - sizes.size(), 1);
      inputs[i] = build.Reshape(inputs[i], sizes);
      RETURN_IF_ERROR(build.status());
    }
    inputs[i] = ImageToLast(build, inputs[i], Layout::kChannelsFirst, rank);
  }
  if (node->Is<op::Pad>()) {
    inputs[parameter] = Gather(build, inputs[parameter], order);
  } else if (has_parameter) {
    const Tensor& given = *ConstantOf(inputs[parameter]);
    Ints axes = given.ToInts();
    for (int64_t& axis : axes) axis = positions[*ResolveAxis(axis, rank)];
    inputs[parameter] = build.Constant("axes", Tensor::FromInts(given.dtype(), given.dims(), axes));
  }
  Value* result = build.Add("channels_last", node->op(), inputs);
  return rewriter.Replace(
      node, build,
      drops_axes ? result : ImageFromLast(build, result, Layout::kChannelsFirst, rank));
}

// The same for an op that reads one image, and takes an axis or a list over axes.
absl::Status SinkPastAxes(Rewriter& rewriter, Node* node) {
  Op op = node->op();
  const auto* split = std::get_if<op::Split>(&op);
  const int image = split != nullptr && !split->sized ? 1 : 0;
  std::vector<Value*> inputs = node->inputs();
  inputs[image] = ChannelsLastSource(inputs[image]);
  if (inputs[image] == nullptr) return absl::OkStatus();
  const int rank = node->input(image)->shape().rank();
  const Ints order = ToLast(rank);
  if (auto* slice = std::get_if<op::StridedSlice>(&op)) {
    if ((slice->ellipsis_mask | slice->new_axis_mask | slice->shrink_mask) != 0)
      return absl::OkStatus();
    for (int64_t* mask : {&slice->begin_mask, &slice->end_mask}) {
      const int64_t given = std::exchange(*mask, 0);
      for (int axis = 0; axis < rank; ++axis) *mask |= (given >> order[axis] & 1) << axis;
    }
  }
  Builder build(rewriter.graph(), *node);
  if (split != nullptr) {
    Value*& axis = inputs[split->sized ? 2 : 0];
    if (ConstantOf(axis) == nullptr) return absl::OkStatus();
    const int given = *ResolveAxis(ConstantOf(axis)->ToInts()[0], rank);
    axis = build.Constant("axis", Tensor::Scalar(DType::kI32, InversePermutation(order)[given]));
  }
  for (size_t i = 1; split == nullptr && i < inputs.size(); ++i) {
    if (inputs[i]->shape() != Shape::Vector(rank)) return absl::OkStatus();
    inputs[i] = Gather(build, inputs[i], order);
    // A shape follows from the values of real scales, which inference does not track.
    if (const Tensor* scales = ConstantOf(node->input(i)); scales && IsFloat(scales->dtype())) {
      std::vector<double> moved;
      for (const int64_t axis : order) moved.push_back(scales->ToReals()[axis]);
      inputs[i] = build.Constant("scales", Tensor::FromReals(scales->dtype(), {rank}, moved));
    }
  }
  const Node* moved = build.AddNode("channels_last", op, inputs);
  RETURN_IF_ERROR(build.status());
  std::vector<Value*> results(node->output_count());
  for (size_t i = 0; i < results.size(); ++i)
    results[i] = ImageFromLast(build, moved->output(i), Layout::kChannelsFirst, rank);
  RETURN_IF_ERROR(build.status());
  rewriter.Replace(node, results);
  return absl::OkStatus();
}

// A channel shuffle splits the channels into [groups, rest], swaps those two, and joins them again.
// With channels last it does the same within each pixel.
absl::Status SinkPastShuffle(Rewriter& rewriter, Node* join) {
  const Node& swap = *join->input(0)->node();
  if (!swap.Is<op::Transpose>() || swap.pinned() ||
      swap.input(1)->facts.KnownInts() != Ints{0, 2, 1, 3, 4})
    return absl::OkStatus();
  const Node& split = *swap.input(0)->node();
  if (!split.Is<op::Reshape>() || split.pinned()) return absl::OkStatus();
  const Shape &image = split.input(0)->shape(), &grouped = split.output()->shape();
  Value* source = ChannelsLastSource(split.input(0));
  if (source == nullptr || image.rank() != 4 || !image.is_static() || image.elements() == 0 ||
      !grouped.is_static() || join->output()->shape() != image || grouped[0] != image[0] ||
      grouped[3] != image[2] || grouped[4] != image[3])
    return absl::OkStatus();
  Builder build(rewriter.graph(), *join);
  Value* groups = build.Reshape(source, {-1, grouped[1].value(), grouped[2].value()});
  Value* shuffled = build.Reshape(build.Transpose(groups, {0, 2, 1}), source->shape().sizes());
  return rewriter.Replace(join, build, ImageFromLast(build, shuffled, Layout::kChannelsFirst, 4));
}

// Hybrid models turn tokens into a channels-first image, which they were with channels last.
//
//   reshape(transpose(x[n, h * w, c]), [n, c, h, w])  ->  to_first(reshape(x, [n, h, w, c]))
bool MakesImageOfTokens(const Node& reshape) {
  const Value* tokens = ChannelsLastSource(reshape.input(0));
  const Shape& image = reshape.output()->shape();
  return tokens != nullptr && tokens->shape().rank() == 3 && image.rank() > 3 &&
         image.is_static() && image.elements() != 0 && image[0] == tokens->shape()[0] &&
         image[1] == tokens->shape()[2];
}

absl::Status SinkPastUnflattening(Rewriter& rewriter, Node* reshape) {
  Ints sizes = reshape->output()->shape().sizes();
  std::rotate(sizes.begin() + 1, sizes.begin() + 2, sizes.end());
  Builder build(rewriter.graph(), *reshape);
  Value* image = build.Reshape(ChannelsLastSource(reshape->input(0)), sizes);
  return rewriter.Replace(
      reshape, build,
      ImageFromLast(build, image, Layout::kChannelsFirst, static_cast<int>(sizes.size())));
}

// An instance norm is over each channel's pixels. A group norm is that of the image reshaped to
// [batch, groups, rest], and is then reshaped back.
struct ImageNorm {
  const Node* reader;  // Its first operand is the image.
  const Node* mean;
  int64_t groups;
  double epsilon;
};

std::optional<ImageNorm> ImageNormEndingAt(const Node& node) {
  const bool in_groups = node.Is<op::Reshape>();
  if (node.pinned() || node.conditional() || (!in_groups && !node.Is<op::Binary>()))
    return std::nullopt;
  const std::optional<Standardization> norm =
      StandardizationOf(in_groups ? node.input(0) : node.output());
  const Shape& image = node.output()->shape();
  if (!norm || norm->first_axis != 2 || !image.is_static() || image.rank() < 3 ||
      image.elements() == 0 || !norm->x->shape().is_static())
    return std::nullopt;
  const int64_t groups = norm->x->shape()[1].value();
  const Node* reader = in_groups ? norm->x->node() : norm->centering;
  if (in_groups &&
      (!reader->Is<op::Reshape>() || reader->pinned() || reader->input(0)->shape() != image ||
       norm->x->shape()[0] != image[0] || image[1].value() % groups != 0))
    return std::nullopt;
  return ImageNorm{reader, norm->centering->input(1)->node(), groups, norm->epsilon};
}

absl::Status SinkPastNorm(Rewriter& rewriter, Node* last, const ImageNorm& norm) {
  Value* source = ChannelsLastSource(norm.reader->input(0));
  Builder build(rewriter.graph(), *last);
  return rewriter.Replace(last, build,
                          ImageFromLast(build, GroupNorm(build, source, norm.groups, norm.epsilon),
                                        Layout::kChannelsFirst, source->shape().rank()));
}

bool TakesAxes(const Node& node) { return node.Is<op::Split, op::StridedSlice, op::Interpolate>(); }

bool HasNoLayout(const Node& node) {
  return node.Is<op::Unary, op::Binary, op::AddN, op::Concat, op::Pad, op::Reduce>() ||
         IsPerTensorConversion(node);
}

// The nodes that a channels-first op reaches, or is reached by, through ops that can move with it.
absl::StatusOr<absl::flat_hash_set<const Node*>> AroundChannelsFirst(Rewriter& rewriter) {
  absl::flat_hash_set<const Node*> after, before;
  const auto spread = [](absl::flat_hash_set<const Node*>& reached, const Node* node,
                         bool touches) {
    if (ToChannelsLast(node->op(), node->inputs().size()) ||
        (touches && (TakesAxes(*node) || HasNoLayout(*node))))
      reached.insert(node);
    return absl::OkStatus();
  };
  RETURN_IF_ERROR(rewriter.ForEachNode([&](Node* node) {
    const auto is_after = [&](const Value* input) { return after.contains(input->node()); };
    return spread(after, node, std::ranges::any_of(node->inputs(), is_after));
  }));
  absl::flat_hash_set<const Node*> read;
  RETURN_IF_ERROR(rewriter.ForEachNodeBackwards([&](Node* node) {
    RETURN_IF_ERROR(spread(before, node, read.contains(node)));
    if (before.contains(node))
      for (const Value* input : node->inputs()) read.insert(input->node());
    return absl::OkStatus();
  }));
  after.merge(before);
  return after;
}

}  // namespace

absl::Status ConvertToChannelsLast(Rewriter& rewriter, Node* node) {
  const ChannelsLastForm form = *ToChannelsLast(node->op(), node->inputs().size());
  const Layout layout = LayoutOf(node->op());
  const Window* window = WindowOf(node->op());
  const int rank = window != nullptr ? window->rank() + 2 : node->input(0)->shape().rank();
  const int listed = form.image_shape_operand;
  if (rank < 0 || (listed >= 0 && !node->input(listed)->shape().is_static()))
    return absl::OkStatus();

  Builder build(rewriter.graph(), *node);
  std::vector<Value*> inputs = node->inputs();
  for (int operand : form.image_operands) {
    // A side input of another rank is one that will not be read.
    const Shape& shape = inputs[operand]->shape();
    if (shape.ranked() && shape.rank() != rank + (layout == Layout::kPacked4)) continue;
    inputs[operand] = ImageToLast(build, inputs[operand], layout, rank);
  }
  if (form.filter_operand >= 0)
    inputs[form.filter_operand] =
        FilterToHwio(build, inputs[form.filter_operand], form.filter, rank);
  if (listed >= 0 && inputs[listed]->shape().elements() == rank)
    inputs[listed] = Gather(build, inputs[listed], ToLast(rank));
  Node* converted = build.AddNode("channels_last", form.op, inputs);
  RETURN_IF_ERROR(build.status());
  converted->notes.replaced = node->notes.replaced;
  std::vector<Value*> results(node->output_count());
  for (int i = 0; i < node->output_count(); ++i) {
    const bool is_image = std::ranges::count(form.image_outputs, i) > 0;
    results[i] =
        is_image ? ImageFromLast(build, converted->output(i), layout, rank) : converted->output(i);
  }
  RETURN_IF_ERROR(build.status());
  rewriter.Replace(node, results);
  return absl::OkStatus();
}

absl::Status UseChannelsLast(Rewriter& rewriter) {
  if (rewriter.writes_standard()) return absl::OkStatus();
  ASSIGN_OR_RETURN(const auto around_images, AroundChannelsFirst(rewriter));
  // The steps of a norm wait for its last, so that they move as one.
  absl::flat_hash_map<const Node*, ImageNorm> norms;
  absl::flat_hash_set<const Node*> norm_steps;
  for (const Node* node : rewriter.graph().nodes()) {
    const auto norm = rewriter.target() == Target::kCpu ? ImageNormEndingAt(*node) : std::nullopt;
    // A layer norm of tokens that were made from an image looks like an instance norm too.
    if (!norm || (!node->Is<op::Reshape>() && !around_images.contains(node))) continue;
    norms.emplace(node, *norm);
    norm_steps.insert({norm->reader, norm->mean});
  }
  return rewriter.ForEachNode([&](Node* node) {
    if (const auto norm = norms.find(node);
        norm != norms.end() && ChannelsLastSource(norm->second.reader->input(0)) != nullptr)
      return SinkPastNorm(rewriter, node, norm->second);
    if (norm_steps.contains(node)) return absl::OkStatus();
    // A node in a branch that never runs may be invalid, and then has no shape. Its axis operands
    // may lie out of range too.
    if (node->pinned() || node->output_count() == 0 ||
        (node->conditional() && !node->output()->shape().ranked()))
      return absl::OkStatus();
    if (ToChannelsLast(node->op(), node->inputs().size())) {
      const DType dtype = node->output()->dtype();
      return dtype == DType::kF32 || IsByte(dtype) ||
                     (dtype == DType::kQI8 && rewriter.target() == Target::kCpu)
                 ? ConvertToChannelsLast(rewriter, node)
                 : absl::OkStatus();
    }
    if (node->Is<op::Reshape>()) {
      const auto leads_to_images = [&](const Use& use) { return around_images.contains(use.node); };
      return MakesImageOfTokens(*node) &&
                     std::ranges::any_of(node->output()->uses(), leads_to_images)
                 ? SinkPastUnflattening(rewriter, node)
                 : SinkPastShuffle(rewriter, node);
    }
    // With three axes the transposes to and from channels last are the same one, so a sequence of
    // tokens that was made from an image looks like a channels-first image too.
    const auto is_sequence = [](const Value* input) { return input->shape().rank() == 3; };
    if (!around_images.contains(node) && std::ranges::any_of(node->inputs(), is_sequence))
      return absl::OkStatus();
    if (TakesAxes(*node)) return SinkPastAxes(rewriter, node);
    return HasNoLayout(*node) ? SinkTranspose(rewriter, node) : absl::OkStatus();
  });
}

}  // namespace grapnel::passes
