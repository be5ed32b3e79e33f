#ifndef GRAPNEL_OPTIMIZERS_SHARDING_STAGE_WRITER_H_
#define GRAPNEL_OPTIMIZERS_SHARDING_STAGE_WRITER_H_

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <tuple>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "graph/editing/expression.h"
#include "optimizers/sharding/shard.h"
#include "optimizers/sharding/shares.h"
#include "optimizers/sharding/study.h"

namespace grapnel::sharding {

// The groups that split a value's sequence. Each level splits the parts of the one before.
enum SequenceLevel { kWholeSequence, kByContext, kByContextAndTensor };

// A value of the model that passes from one stage to the next.
struct Crossing {
  const Value* value = nullptr;
  SequenceLevel level = kWholeSequence;
};

// Writes one rank's graph of one stage, node by node. Integers that the model computes from sizes
// keep their values, so only the ops that turn them into shapes need others.
class StageWriter {
 public:
  StageWriter(const Study& study, Shares& shares, const ShardOptions& options, int64_t number);

  // Of the stream, it takes the places from `begin` up to `end`. `crossings` has what the stage
  // before sends, and is left with what this one does.
  absl::StatusOr<ShardedStage> Write(int begin, int end, std::vector<Crossing>& crossings) &&;

 private:
  // What the rank has for a value of the model.
  struct Held {
    Value* value = nullptr;
    SequenceLevel level = kWholeSequence;
    std::vector<RankGroup> summed_over;  // If any, it is only one term of the value.
  };

  // stage_writer.cc
  void Enter(const std::string& scope);
  std::vector<const Node*> NodesToWrite(int begin, int end) const;
  void WriteNode(const Node& node);
  void WriteInput(const Node& input);
  void WriteConstant(const Node& node);
  void WriteOutput(const Node& output);
  void WriteLookup(const Node& node, Values operands, SequenceLevel level);
  void Receive(const Crossing& crossing);
  Crossing Send(const Value& value);
  SequenceLevel LevelOf(const Node& node);
  bool AddsTerms(const Node& node) const;
  // Adds the rank's form of a node, under its name. Null after a failure.
  Node* AddTwin(const Node& node, Op op, const Values& operands);
  void Record(const Value& value, Held held);
  TensorPlacement PlacementOf(const Value& value, const Labels& extents, SequenceLevel level);

  // exchanges.cc
  std::vector<RankGroup> SequenceGroups(SequenceLevel level) const;
  Expr Exchange(Expr x, const RankGroup& group, CollectiveKind kind, int axis = 0);
  Held& Summed(const Value& value);
  // The value with these splits. It stays a term if it is one.
  Value* Moved(const Value& value, const Labels& extents, std::optional<SequenceAxis> sequence,
               SequenceLevel level);
  Expr AlongSequence(Expr x, SequenceAxis sequence, const std::function<Expr(Expr, int)>& move);
  Expr GatherExtent(Expr x, int axis, int extent);
  Expr TakeExtent(Expr x, int axis, int extent);
  std::vector<Stretch> HeldBy(int64_t rank, int extent);

  // listed_sizes.cc
  // How many ranks split an axis of unknown size.
  int64_t PartsOf(const Value& value, int axis, SequenceLevel level);
  Dim LocalSize(const Value& value, int axis, SequenceLevel level);
  Expr SizeFromInputs(Dim size);
  void WriteShapeOf(const Node& node);
  Value* WithEntries(const Value& original, Value* list,
                     const std::map<int, Expr::Operand>& entries);
  void FitListedSizes(const Node& node, SequenceLevel level, Values& operands);
  void FitSlice(const Node& node, SequenceLevel level, Values& operands);
  void FitSplit(const Node& node, Op& op, Values& operands);

  // expert_layers.cc
  void WriteExperts(const Node& node, Values operands, SequenceLevel level);
  Held ExpertsOnAllTokens(const Node& node, Values operands, SequenceLevel level);
  Value* ExpertsOnSentTokens(const Node& node, Values operands);

  const Study& study_;
  Shares& shares_;
  const Parallelism& layout_;
  const ShardOptions& options_;
  const int64_t number_;
  ShardedStage stage_;
  ArrayBuilder build_;  // It keeps the first failure.
  absl::flat_hash_map<const Value*, Held> held_;
  // The readers of a value share each move of it. By what is moved, how, and along which axis.
  std::map<std::tuple<const Value*, int, int, int64_t>, Value*> moves_;
  std::map<int, Value*> input_sizes_;  // By symbol.
};

}  // namespace grapnel::sharding

#endif  // GRAPNEL_OPTIMIZERS_SHARDING_STAGE_WRITER_H_
