#include <algorithm>
#include <utility>

#include "base/status.h"
#include "graph/addressing/indexing.h"
#include "optimizers/sharding/stage_writer.h"

// The two places where sizes are data. A query of a shape must still give the whole tensor's, and
// an op that is told sizes or positions must be told those of the rank's part.

namespace grapnel::sharding {

int64_t StageWriter::PartsOf(const Value& value, int axis, SequenceLevel level) {
  const Share& share = shares_.Of(study_.ExtentsOf(value)[axis]);
  if (share.overlaps)
    build_.Fail(
        Unsupported(value.node()->Label(), " blocks it, unless the input shapes are given"));
  const std::optional<SequenceAxis> sequence = study_.SequenceOf(value);
  return RanksIn(share.groups) *
         (sequence && sequence->axis == axis ? RanksIn(SequenceGroups(level)) : 1);
}

Dim StageWriter::LocalSize(const Value& value, int axis, SequenceLevel level) {
  const int extent = study_.ExtentsOf(value)[axis];
  const Dim size = shares_.IsSplit(extent) ? shares_.Of(extent).size : value.shape()[axis];
  const std::optional<SequenceAxis> sequence = study_.SequenceOf(value);
  const int64_t parts = sequence && sequence->axis == axis ? RanksIn(SequenceGroups(level)) : 1;
  return parts > 1 ? ExactQuotient(size, parts) : size;
}

Expr StageWriter::SizeFromInputs(Dim size) {
  const InputSizes::Term term = *study_.input_sizes.Explain(size);
  std::optional<Expr> product;
  if (term.factor != 1 || term.symbols.empty()) product = build_.Index(term.factor);
  for (const int symbol : term.symbols) {
    if (!input_sizes_.contains(symbol)) {
      const auto& axes = study_.input_sizes.symbol(symbol).axes;
      const auto present = std::ranges::find_if(
          axes, [&](const auto& axis) { return held_.contains(axis.first->output()); });
      const auto& [input, axis] = present != axes.end() ? *present : axes.front();
      if (present == axes.end()) WriteInput(*input);
      input_sizes_[symbol] = build_.Of(held_.at(input->output()).value).Size(axis);
    }
    product = product ? *product * input_sizes_[symbol] : build_.Of(input_sizes_[symbol]);
  }
  return *product;
}

void StageWriter::WriteShapeOf(const Node& node) {
  Enter(node.name());
  for (int i = 0; i < node.output_count(); ++i) {
    const Value& value = *node.input(i);
    if (!value.shape().ranked()) {
      Record(*node.output(i), {build_.Of(held_.at(&value).value).Then(node.op())});
      continue;
    }
    std::vector<Expr::Operand> sizes;
    for (int axis = 0; axis < value.shape().rank(); ++axis) {
      if (const Dim size = value.shape()[axis]; size.known()) {
        sizes.emplace_back(size.value());
      } else if (study_.input_sizes.Explain(size)) {
        sizes.emplace_back(SizeFromInputs(size));
      } else {
        const Held& held = held_.at(&value);
        sizes.emplace_back(build_.Of(held.value).Size(axis) * PartsOf(value, axis, held.level));
      }
    }
    Record(*node.output(i), {build_.Join(sizes).As(node.output(i)->dtype())});
  }
}

// `list` is the rank's form of `original`, whose length is known. A number or a value replaces each
// entry that has one.
Value* StageWriter::WithEntries(const Value& original, Value* list,
                                const std::map<int, Expr::Operand>& entries) {
  if (entries.empty()) return list;
  const Dims elements = *original.facts.Elements();
  std::optional<Ints> known = KnownValues(elements);
  for (const auto& [index, entry] : entries) {
    if (entry.value != nullptr) known.reset();
    if (known) (*known)[index] = static_cast<int64_t>(entry.number);
  }
  if (known) return build_.Indices(*known);
  std::vector<Expr::Operand> all;
  for (int i = 0; i < std::ssize(elements); ++i) {
    const auto given = entries.find(i);
    all.push_back(given != entries.end() ? given->second
                  : elements[i].known()  ? build_.Index(elements[i].value())
                                         : build_.Of(list).Gather(i));
  }
  return build_.Join(all);
}

void StageWriter::FitListedSizes(const Node& node, SequenceLevel level, Values& operands) {
  const int operand = study_[&node].rule.listed_sizes;
  const Value& result = *node.output();
  const Dims listed = *node.input(operand)->facts.Elements();
  // A reshape may leave one size open, which then is provably the rank's part of it.
  bool may_leave_open = node.Is<op::Reshape>() && std::ranges::count(listed, Dim(-1)) == 0;
  std::map<int, Expr::Operand> entries;
  for (int i = 0; i < std::ssize(listed); ++i) {
    const int axis = result.shape().rank() - static_cast<int>(listed.size()) + i;
    const Dim size = LocalSize(result, axis, level);
    // A 0 copies a size of the operand's part, which may belong to another axis that is as long.
    const bool still_holds = listed[i] == 0 && size != 0
                                 ? !size.known() || size == operands[0]->shape()[axis]
                                 : size == result.shape()[axis];
    if (still_holds || listed[i] == -1 || listed[i] == 1) continue;
    if (size.known()) {
      entries.emplace(i, size.value());
    } else if (std::exchange(may_leave_open, false)) {
      entries.emplace(i, -1);
    } else {
      entries.emplace(i, build_.Of(operands[operand]).Gather(i) / PartsOf(result, axis, level));
    }
  }
  operands[operand] = WithEntries(*node.input(operand), operands[operand], entries);
}

void StageWriter::FitSlice(const Node& node, SequenceLevel level, Values& operands) {
  const NodeStudy& own = study_[&node];
  const SliceRanges ranges = *ResolveSlice(node.op(), node.operands());
  const bool lists_sizes = node.Is<op::Slice>();
  std::map<int, Expr::Operand> begins, limits;
  const std::vector<SlicedAxis> axes = AxesOfSlice(node.op(), node.operands());
  for (int axis = 0; axis < std::ssize(axes); ++axis) {
    const int entry = axes[axis].entry, label = own.rule.operands[0][axis],
              extent = own.ExtentOf(label);
    const bool is_sequence = own.splits_sequence && own.sequence_in[0] &&
                             own.sequence_in[0]->axis == axis && !SequenceGroups(level).empty();
    if (!is_sequence && !shares_.IsSplit(extent)) continue;
    if (!own.rule.IsRelated(label)) {
      // It takes all of the axis. An end that lies past the rank's part does so too.
      if (lists_sizes) limits.emplace(entry, -1);
      continue;
    }
    const std::vector<Stretch> held = HeldBy(shares_.place(), extent);
    const auto held_before = [&](Dim position) {
      int64_t count = 0;
      for (const auto& [begin, end] : held)
        count += std::clamp(position.value(), begin, end) - begin;
      return count;
    };
    const int64_t begin = held_before(ranges.starts[axis]),
                  end = held_before(ranges.starts[axis] + ranges.extents[axis]);
    begins.emplace(entry, begin), limits.emplace(entry, lists_sizes ? end - begin : end);
  }
  operands[1] = WithEntries(*node.input(1), operands[1], begins);
  operands[2] = WithEntries(*node.input(2), operands[2], limits);
}

void StageWriter::FitSplit(const Node& node, Op& op, Values& operands) {
  const op::Split split = *node.As<op::Split>();
  const int source = split.sized ? 0 : 1, listed_axis = split.sized ? 2 : 0;
  const int axis = *ResolveAxis(node.input(listed_axis)->facts.KnownInts()->front(),
                                node.input(source)->shape().rank());
  if (!shares_.IsSplit(study_[&node].ExtentOf(study_[&node].rule.operands[source][axis]))) return;
  Ints sizes;
  for (int i = 0; i < node.output_count(); ++i)
    sizes.push_back(LocalSize(*node.output(i), axis, kWholeSequence).value());
  op = op::Split{split.count, /*sized=*/true};
  operands = {operands[source], build_.Indices(sizes), operands[listed_axis]};
}

}  // namespace grapnel::sharding
