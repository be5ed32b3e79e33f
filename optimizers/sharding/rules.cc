#include "optimizers/sharding/rules.h"

#include <algorithm>
#include <optional>
#include <utility>
#include <variant>

#include "graph/addressing/indexing.h"
#include "graph/op_traits.h"
#include "optimizers/sharding/composite_rule.h"

namespace grapnel::sharding {
namespace {

// One call operator for each op. It gives false if it has no rule for these operands.
class RuleWriter {
 public:
  RuleWriter(const Operands& in, const std::vector<Type>& out, const std::vector<Origin>& origins)
      : in_(in), out_(out), origins_(origins) {
    for (int i = 0; i < in.size(); ++i) rule.operands.emplace_back(std::max(Rank(i), 0), kWhole);
    for (const Type& type : out) rule.results.emplace_back(std::max(type.shape.rank(), 0), kWhole);
  }

  template <typename SomeOp>
  bool operator()(const SomeOp&) {
    return false;
  }

  bool operator()(const op::Input&) { return Elementwise(0); }
  bool operator()(const op::Constant&) { return Elementwise(0); }
  bool operator()(const op::Unary&) { return Elementwise(1); }
  bool operator()(const op::Cast&) { return Elementwise(1); }
  bool operator()(const op::BitCast&) { return Elementwise(1); }
  bool operator()(const op::FillLike&) { return Elementwise(1); }
  bool operator()(const op::Binary&) { return Elementwise(2); }
  bool operator()(const op::AddN&) { return Elementwise(in_.size()); }
  bool operator()(const op::Select& op) {
    return (op.broadcasts || Rank(0) == Rank(1)) && Elementwise(3);
  }
  bool operator()(const op::Identity&) {
    for (int i = 0; i < in_.size(); ++i) rule.results[i] = rule.operands[i] = Fresh(in_[i].shape());
    return true;
  }
  bool operator()(const op::BiasAdd& op) {
    if (op.layout == Layout::kPacked4) return false;
    Elementwise(1);
    rule.operands[1] = {rule.results[0][ChannelAxis(op.layout, Rank(0))]};
    return true;
  }
  bool operator()(const op::Quantize& op) { return Scaled(op.granularity); }
  bool operator()(const op::Dequantize& op) { return Scaled(op.granularity); }

  bool operator()(const op::Softmax&) { return Along({-1}); }
  bool operator()(const op::Route&) { return Along({-1}); }
  bool operator()(const op::TopK& op) { return Along({op.axis}); }
  bool operator()(const op::Unpack& op) { return Along({op.axis}); }
  bool operator()(const op::Reduce&) { return AlongListed(); }
  bool operator()(const op::ArgReduce&) { return AlongListed(); }
  bool operator()(const op::CumulativeSum&) { return AlongListed(); }
  bool operator()(const op::CrossEntropy&) {
    if (!Along({-1})) return false;
    std::copy_n(rule.operands[0].begin(), std::min(Rank(0), Rank(1)), rule.operands[1].begin());
    return true;
  }
  bool operator()(const op::Pad&) { return AlongChanged(/*entries=*/2, /*neutral=*/0); }
  bool operator()(const op::Tile&) { return AlongChanged(/*entries=*/1, /*neutral=*/1); }

  bool operator()(const op::Reshape&) { return ListsSizes(1) && Regrouped(); }
  bool operator()(const op::ExpandDims&) { return Regrouped(); }
  // Without a list, it would also drop an axis of which a rank holds one place.
  bool operator()(const op::Squeeze& op) { return !op.axes.empty() && Regrouped(); }
  bool operator()(const op::BroadcastTo&) { return ListsSizes(1) && Elementwise(1); }
  bool operator()(const op::Fill&) { return ListsSizes(0) && Elementwise(0); }
  bool operator()(const op::Transpose&) {
    const std::optional<Ints> order = in_[1].KnownInts();
    if (!order) return false;
    rule.operands[0] = Fresh(in_[0].shape());
    for (int axis = 0; axis < Rank(0); ++axis)
      rule.results[0][axis] = rule.operands[0][*ResolveAxis((*order)[axis], Rank(0))];
    return true;
  }
  bool operator()(const op::Pack& op) {
    const int axis = *ResolveAxis(op.axis, Rank(0) + 1);
    std::ranges::fill(rule.operands, Fresh(in_[0].shape()));
    rule.results[0] = rule.operands[0];
    rule.results[0].insert(rule.results[0].begin() + axis, kWhole);
    return true;
  }
  bool operator()(const op::Concat&) {
    std::vector<std::pair<Labels*, Shape>> parts;
    for (int i = 0; i + 1 < in_.size(); ++i) parts.emplace_back(&rule.operands[i], in_[i].shape());
    return EndToEnd(rule.results[0], out_[0].shape, parts, in_.back());
  }
  bool operator()(const op::Split& op) {
    std::vector<std::pair<Labels*, Shape>> parts;
    parts.reserve(out_.size());
    for (size_t i = 0; i < out_.size(); ++i) parts.emplace_back(&rule.results[i], out_[i].shape);
    const int source = op.sized ? 0 : 1;
    return EndToEnd(rule.operands[source], in_[source].shape(), parts, in_[op.sized ? 2 : 0]);
  }
  bool operator()(const op::Slice& op) { return Sliced(op); }
  bool operator()(const op::StridedSlice& op) { return Sliced(op); }
  // A table of weights may be split by rows. Each rank then gives zeros for the rows of others.
  bool operator()(const op::Gather& op) {
    const std::optional<int> axis = AxisIn(in_[2], Rank(0));
    if (!axis || op.batch_dims != 0) return false;
    Labels &source = rule.operands[0], &result = rule.results[0];
    result = source = Fresh(in_[0].shape());
    rule.operands[1] = Fresh(in_[1].shape());
    result.insert(result.erase(result.begin() + *axis), rule.operands[1].begin(),
                  rule.operands[1].end());
    if (*axis == 0 && Rank(0) == 2 && IsFloat(in_[0].dtype()) && HasWeightsIn(0, 1))
      rule.summed = source[0];
    source[*axis] = rule.summed;
    return true;
  }

  bool operator()(const op::MatMul& op) {
    Labels &a = rule.operands[0], &b = rule.operands[1], &result = rule.results[0];
    const int rank = static_cast<int>(result.size());
    result = Fresh(out_[0].shape);
    Broadcasts(2, /*unaligned=*/2);
    int &rows = a[Rank(0) - 2 + op.transpose_a], &columns = b[Rank(1) - 1 - op.transpose_b];
    rule.attends = origins_[0] == Origin::kData && origins_[1] == Origin::kData;
    if (rule.attends) {
      // Servers split whole heads, and never the keys or the depth of the values.
      result[rank - 1] = kWhole;
      rule.heads.assign(result.begin(), result.end() - 2);
    } else if (HasWeightsIn(1, 0) || HasWeightsIn(0, 1)) {
      const int depth_axis = Rank(0) - 1 - op.transpose_a;
      rule.summed = a[depth_axis] = b[Rank(1) - 2 + op.transpose_b] =
          Fresh(in_[0].shape()[depth_axis]);
      rule.columns = result[rank - (HasWeightsIn(1, 0) ? 1 : 2)];
    }
    rows = result[rank - 2], columns = result[rank - 1];
    return true;
  }
  bool operator()(const op::Conv& op) {
    const bool is_hwio = op.filter == FilterLayout::kHwio;
    if (op.moments || op.window.layout == Layout::kPacked4 ||
        (!is_hwio && op.filter != FilterLayout::kOihw) || !HasWeightsIn(1, 0))
      return false;
    const int rank = Rank(0), channels = ChannelAxis(op.window.layout, rank),
              inputs = is_hwio ? rank - 2 : 1;
    if (in_[0].shape()[channels] != in_[1].shape()[inputs]) return false;
    rule.operands[0][0] = rule.results[0][0] = Fresh(out_[0].shape[0]);
    rule.summed = rule.operands[0][channels] = rule.operands[1][inputs] =
        Fresh(in_[1].shape()[inputs]);
    rule.columns = rule.results[0][channels] = rule.operands[1][is_hwio ? rank - 1 : 0] =
        Fresh(out_[0].shape[channels]);
    return true;
  }
  bool operator()(const op::Pool& op) { return ByChannel(op.window.layout); }
  bool operator()(const op::BatchNorm& op) { return ByChannel(op.layout); }
  bool operator()(const op::Experts& op) {
    using enum ExpertsForm::Operand;
    const Shape& gate = in_[kGate].shape();
    if (op.total != 0 || Rank(kX) < 2 || !gate.is_static() ||
        !in_[kIds].shape().dims().back().known() || !Along({-1}))
      return false;
    rule.operands[kIds] = rule.operands[kShares] = rule.operands[kX];
    const int experts = rule.experts = Fresh(gate[0]), width = rule.summed = Fresh(gate[1]);
    rule.operands[kGate] = rule.operands[kUp] = {experts, width, kWhole};
    rule.operands[kDown] = {experts, kWhole, width};
    for (int i = kGateBias; i < in_.size(); ++i)
      rule.operands[i] = {experts, i == kDownBias ? kWhole : width};
    return true;
  }
  bool operator()(const op::Composite& op) { return ComposeRule(op, in_, origins_, rule); }

  Rule rule;

 private:
  int Rank(int operand) const { return in_[operand].shape().rank(); }
  bool HasWeightsIn(int weights, int data) const {
    return origins_[weights] == Origin::kWeight && origins_[data] == Origin::kData;
  }
  static std::optional<int> AxisIn(const Facts& operand, int rank) {
    const std::optional<Ints> listed = operand.KnownInts();
    if (!listed || listed->size() != 1) return std::nullopt;
    const absl::StatusOr<int> axis = ResolveAxis(listed->front(), rank);
    return axis.ok() ? std::optional(*axis) : std::nullopt;
  }

  int Fresh(Dim size) {
    rule.sizes.push_back(size);
    return static_cast<int>(rule.sizes.size()) - 1;
  }
  Labels Fresh(const Shape& shape) {
    Labels labels;
    for (const Dim size : shape.dims()) labels.push_back(Fresh(size));
    return labels;
  }

  bool ListsSizes(int operand) {
    rule.listed_sizes = operand;
    return in_[operand].Elements().has_value();
  }

  // Gives the first operands the labels of the result, counting from the last axis but so many.
  void Broadcasts(int operands, int unaligned) {
    Labels& result = rule.results[0];
    const int rank = static_cast<int>(result.size());
    for (int back = unaligned + 1; back <= rank; ++back) {
      int& label = result[rank - back];
      const auto size_in = [&](int i) {
        return back > Rank(i) ? 1 : in_[i].shape()[Rank(i) - back];
      };
      // An unknown size that meets a known one may turn out to be 1.
      for (int i = 0; i < operands; ++i) {
        if (!size_in(i).known() && out_[0].shape[rank - back].known()) label = kWhole;
      }
      for (int i = 0; i < operands; ++i) {
        if (size_in(i) != 1) rule.operands[i][Rank(i) - back] = label;
      }
    }
  }
  bool Elementwise(int operands) {
    rule.results[0] = Fresh(out_[0].shape);
    Broadcasts(operands, /*unaligned=*/0);
    return true;
  }

  // The op works along these axes of its first operand, which each result keeps or drops.
  bool Along(const Ints& axes) {
    const absl::StatusOr<std::vector<bool>> is_listed = ResolveAxes(axes, Rank(0));
    if (!is_listed.ok()) return false;
    for (int axis = 0; axis < Rank(0); ++axis) {
      if (!(*is_listed)[axis]) rule.operands[0][axis] = Fresh(in_[0].shape()[axis]);
    }
    Labels others = rule.operands[0];
    others.erase(std::remove(others.begin(), others.end(), kWhole), others.end());
    for (Labels& result : rule.results)
      result = result.size() == others.size() ? others : rule.operands[0];
    return true;
  }
  bool AlongListed() {
    const std::optional<Ints> axes = in_[1].KnownInts();
    return axes && Along(*axes);
  }
  // The second operand has so many entries for each axis.
  bool AlongChanged(int entries, int64_t neutral) {
    const std::optional<Dims> listed = in_[1].Elements();
    if (!listed) return false;
    Ints changed;
    for (int i = 0; i < std::ssize(*listed); ++i) {
      if ((*listed)[i] != neutral && (changed.empty() || changed.back() != i / entries))
        changed.push_back(i / entries);
    }
    return Along(changed);
  }

  bool ByChannel(Layout layout) {
    if (layout == Layout::kPacked4) return false;
    const int axis = ChannelAxis(layout, Rank(0));
    const Dim size = in_[0].shape()[axis];
    if (out_[0].shape[axis] != size) return false;
    const int channels = rule.operands[0][axis] = rule.results[0][axis] = Fresh(size);
    for (int i = 1; i < in_.size(); ++i) {
      if (in_[i].shape() == Shape::Vector(size)) rule.operands[i] = {channels};
    }
    for (size_t i = 1; i < out_.size(); ++i) {
      if (out_[i].shape == Shape::Vector(size)) rule.results[i] = {channels};
    }
    return true;
  }

  bool Scaled(const Granularity& granularity) {
    Elementwise(1);
    for (const int i : {1, 2}) {
      if (in_[i].shape().elements() == 1) continue;
      const absl::StatusOr<int> axis = ResolveAxis(granularity.axis, Rank(0));
      if (!axis.ok() || !in_[i].shape().is_static()) return false;
      const int along = rule.results[0][*axis];
      rule.operands[i] = granularity.block > 0 ? rule.results[0] : Labels{along};
      if (granularity.block <= 1) continue;
      const Dim blocks = in_[i].shape()[*axis];
      if (blocks * granularity.block != in_[0].shape()[*axis]) return false;
      rule.operands[i][*axis] = Fresh(blocks);
      rule.kept_whole.push_back(Fresh(granularity.block));
      rule.relations.push_back(
          {Joint::kProduct, {along}, {rule.operands[i][*axis], rule.kept_whole.back()}});
    }
    return true;
  }

  // The same elements under other sizes. Runs of axes on the two sides that hold equally many are
  // matched from the front, and then from the back, since an unknown size may lie between.
  bool Regrouped() {
    const Shape &from = in_[0].shape(), &to = out_[0].shape;
    if (from.elements() == 0) return true;
    const auto axes_above_one = [](const Shape& shape) {
      Labels axes;
      for (int axis = 0; axis < shape.rank(); ++axis) {
        if (shape[axis] != 1) axes.push_back(axis);
      }
      return axes;
    };
    Labels left = axes_above_one(from), right = axes_above_one(to);
    for (int direction = 0; direction < 2; ++direction) {
      while (MatchFirstRun(left, right)) {
      }
      std::ranges::reverse(left), std::ranges::reverse(right);
    }
    return true;
  }
  // Labels the shortest runs at the start of these lists of axes that match, and removes them.
  bool MatchFirstRun(Labels& left, Labels& right) {
    const Shape &from = in_[0].shape(), &to = out_[0].shape;
    const auto take = [&](Labels& axes, size_t count, const Shape& shape, Labels& labels) {
      std::sort(axes.begin(), axes.begin() + count);
      Labels run;
      for (size_t i = 0; i < count; ++i) run.push_back(labels[axes[i]] = Fresh(shape[axes[i]]));
      axes.erase(axes.begin(), axes.begin() + count);
      return run;
    };
    Dim held = 1;
    for (size_t i = 0; i < left.size(); ++i) {
      held = held * from[left[i]];
      Dim given = 1;
      for (size_t j = 0; j < right.size(); ++j) {
        given = given * to[right[j]];
        if (given != held) continue;
        Labels run = take(left, i + 1, from, rule.operands[0]);
        if (i + j == 0) {
          rule.results[0][right[0]] = run[0];
          right.erase(right.begin());
        } else {
          rule.relations.push_back(
              {Joint::kProduct, std::move(run), take(right, j + 1, to, rule.results[0])});
        }
        return true;
      }
    }
    return false;
  }

  bool EndToEnd(Labels& joined, const Shape& shape,
                const std::vector<std::pair<Labels*, Shape>>& parts, const Facts& listed_axis) {
    const std::optional<int> axis = AxisIn(listed_axis, shape.rank());
    if (!axis) return false;
    joined = Fresh(shape);
    const bool is_known = shape[*axis].known() && std::ranges::all_of(parts, [&](const auto& part) {
                            return part.second[*axis].known();
                          });
    if (!is_known) joined[*axis] = kWhole;
    Rule::Relation relation{Joint::kSum, {joined[*axis]}, {}};
    for (const auto& [labels, part] : parts) {
      *labels = joined;
      (*labels)[*axis] =
          is_known && part[*axis] != 0 ? relation.right.emplace_back(Fresh(part[*axis])) : kWhole;
    }
    if (!relation.right.empty()) rule.relations.push_back(std::move(relation));
    return true;
  }

  bool Sliced(const Op& op) {
    const absl::StatusOr<SliceRanges> ranges = ResolveSlice(op, in_);
    if (!ranges.ok() || !ranges->output.ranked()) return false;
    const std::vector<SlicedAxis> axes = AxesOfSlice(op, in_);
    for (int axis = 0; axis < Rank(0); ++axis) {
      if (axes[axis].result_axis < 0 || ranges->steps[axis] != 1) continue;
      const Dim size = in_[0].shape()[axis], start = ranges->starts[axis],
                taken = ranges->extents[axis];
      int& label = rule.results[0][axes[axis].result_axis];
      if (start == 0 && taken == size) {
        label = rule.operands[0][axis] = Fresh(size);
      } else if (size.known() && start.known() && taken.known() && taken != 0) {
        Rule::Relation relation{Joint::kSum, {rule.operands[0][axis] = Fresh(size)}, {}};
        if (start != 0) relation.right.push_back(Fresh(start));
        relation.right.push_back(label = Fresh(taken));
        if (const Dim rest = Difference(size, start + taken); rest != 0)
          relation.right.push_back(Fresh(rest));
        rule.relations.push_back(std::move(relation));
      }
    }
    return true;
  }

  const Operands& in_;
  const std::vector<Type>& out_;
  const std::vector<Origin>& origins_;
};

}  // namespace

bool Rule::IsRelated(int label) const {
  return std::ranges::any_of(relations, [&](const Relation& relation) {
    return std::ranges::count(relation.left, label) + std::ranges::count(relation.right, label) > 0;
  });
}

std::vector<SlicedAxis> AxesOfSlice(const Op& op, const Operands& in) {
  const auto* strided = std::get_if<op::StridedSlice>(&op);
  const op::StridedSlice masks = strided != nullptr ? *strided : op::StridedSlice();
  const int rank = in[0].shape().rank(), entries = static_cast<int>(in[1].Elements()->size());
  const auto has = [](int64_t mask, int entry) { return (mask >> entry & 1) != 0; };
  int unindexed = rank, result_axis = 0;
  for (int i = 0; i < entries; ++i)
    unindexed -= has(masks.ellipsis_mask | masks.new_axis_mask, i) ? 0 : 1;
  std::vector<SlicedAxis> axes;
  for (int i = 0; i <= entries; ++i) {
    if (i == entries || has(masks.ellipsis_mask, i)) {
      for (; unindexed > 0; --unindexed) axes.push_back({-1, result_axis++});
    } else if (has(masks.new_axis_mask, i)) {
      ++result_axis;
    } else {
      axes.push_back({i, has(masks.shrink_mask, i) ? -1 : result_axis++});
    }
  }
  return axes;
}

Rule RuleOf(const Op& op, const Operands& in, const std::vector<Type>& out,
            const std::vector<Origin>& origins) {
  const auto is_plain = [](const Type& type) { return type.shape.ranked() && !type.is_list(); };
  bool may_have_one =
      std::ranges::all_of(out, is_plain) && (!IsFused(op) || Holds<op::Composite>(op));
  for (int i = 0; i < in.size(); ++i) may_have_one &= is_plain(in[i].type);
  RuleWriter writer(in, out, origins);
  if (may_have_one && std::visit(writer, static_cast<const OpVariant&>(op)))
    return std::move(writer.rule);
  Rule none = RuleWriter(in, out, origins).rule;
  none.exists = false;
  return none;
}

}  // namespace grapnel::sharding
