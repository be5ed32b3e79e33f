#include "runtime/verification/guess_type.h"

#include <algorithm>
#include <map>
#include <set>
#include <vector>

#include "graph/infer.h"

namespace grapnel {
namespace {

using Readers = std::vector<const Node*>;

// Nearest first. An activation takes any shape, so it is the ops behind it that tell.
Readers NearestReaders(const Value& value) {
  constexpr size_t kMaxReaders = 12;
  Readers readers;
  const auto add_readers_of = [&](const Value& read) {
    for (const Use& use : read.uses()) {
      if (readers.size() < kMaxReaders && use.node->verbatim() == nullptr &&
          !use.node->Is<op::Output>() && std::ranges::count(readers, use.node) == 0)
        readers.push_back(use.node);
    }
  };
  add_readers_of(value);
  // NOLINTNEXTLINE(modernize-loop-convert): the list grows.
  for (size_t i = 0; i < readers.size(); ++i) {
    if (readers[i]->output_count() > 0) add_readers_of(*readers[i]->output());
  }
  return readers;
}

bool Suits(const Value& value, const Type& type, const Readers& readers) {
  std::map<const Value*, Facts> tried = {{&value, {type}}};
  for (const Node* reader : readers) {
    Operands operands;
    for (const Value* input : reader->inputs())
      operands.push_back(tried.contains(input) ? tried.at(input) : input->facts);
    const absl::StatusOr<std::vector<Facts>> facts = Infer(reader->op(), operands);
    if (!facts.ok()) return false;
    for (size_t i = 0; i < facts->size(); ++i) tried[reader->output(i)] = (*facts)[i];
  }
  return true;
}

// First the shapes of its node's first operand, and those that it is given or combined with. Then
// small ones, with a size of the readers' weights on either axis that may hold channels.
std::vector<Shape> LikelyShapes(const Value& value, const Readers& readers) {
  constexpr int64_t kBatch = 2, kSize = 8;
  std::vector<Shape> shapes;
  std::set<int64_t> channels = {kSize};
  if (!value.node()->inputs().empty()) shapes.push_back(value.node()->input(0)->shape());
  for (const Node* reader : readers) {
    if (reader->Is<op::Reshape>() && reader->output()->shape().ranked()) {
      Shape& reshaped = shapes.emplace_back(reader->output()->shape());
      for (int axis = 0; axis < reshaped.rank(); ++axis)
        reshaped.at(axis) = Refine(Dim(1), reshaped[axis]);
    }
    for (const Value* operand : reader->inputs()) {
      if (!operand->shape().is_static()) continue;
      if (!operand->facts.constant) shapes.push_back(operand->shape());
      for (const int64_t size : operand->shape().sizes()) channels.insert(size);
    }
  }
  const Shape& known = value.shape();
  for (const int rank : known.ranked() ? std::vector{known.rank()} : std::vector{2, 4, 3, 5, 1}) {
    Ints plain(rank, kSize);
    if (rank > 1) plain[0] = kBatch;
    shapes.emplace_back(plain);
    for (const int64_t size : channels) {
      for (const int axis : std::set{rank - 1, std::min(1, rank - 1)}) {
        if (axis >= 0) shapes.emplace_back(plain).at(axis) = size;
      }
    }
  }
  return shapes;
}

}  // namespace

std::optional<Type> GuessType(const Value& value) {
  constexpr int64_t kMaxGuessedElements = 1 << 24;
  if (value.dtype() == DType::kUnknown) return std::nullopt;
  if (value.shape().is_static()) return value.facts.type;
  const Shape& known = value.shape();
  const Readers readers = NearestReaders(value);
  for (Shape shape : LikelyShapes(value, readers)) {
    if (known.ranked() && shape.rank() != known.rank()) continue;
    for (int axis = 0; axis < known.rank(); ++axis) {
      if (known[axis].known()) shape.at(axis) = known[axis];
    }
    if (shape.is_static() && shape.Validate().ok() &&
        shape.elements().value() <= kMaxGuessedElements &&
        Suits(value, {value.dtype(), shape}, readers))
      return Type{value.dtype(), shape};
  }
  return std::nullopt;
}

}  // namespace grapnel
