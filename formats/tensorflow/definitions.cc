#include "formats/tensorflow/definitions.h"

#include <algorithm>
#include <cmath>
#include <functional>

#include "base/status.h"
#include "formats/spelling/spellings.h"
#include "formats/tensorflow/graph_def.h"
#include "formats/tensorflow/tensors.h"
#include "graph/editing/backward.h"
#include "graph/editing/nesting.h"

namespace grapnel::tensorflow {
namespace {

// One node, as its definition reads it.
class Defined : public ArrayBuilder {
 public:
  Defined(Graph& body, const Node& node, const tf::NodeDef& source)
      : ArrayBuilder(body, source.op()), node_(node), source_(source) {
    for (const Value* value : node.inputs()) {
      const Facts& facts = value->facts;
      operands_.push_back(
          facts.constant && facts.tracked
              ? Constant("operand", *facts.constant)
              : Add(op::Input{"", facts.type.KnownPart(), std::ssize(operands_)}, {}));
    }
  }

  Expr operator[](size_t operand) {
    return Of(operand < operands_.size() ? operands_[operand]
                                         : Fail(Invalid("it lacks an operand")));
  }
  const Values& operands() const { return operands_; }
  const std::string& name() const { return node_.name(); }

  const tf::AttrValue& attr(const char* name) const { return Attr(source_, name); }
  int64_t Int(const char* name, int64_t standard) const {
    return attr(name).has_i() ? attr(name).i() : standard;
  }
  DType Type(const char* name, DType standard) const {
    return attr(name).has_type() ? ReadDType(attr(name).type()) : standard;
  }
  Ints Known(size_t operand) {
    const std::optional<Ints> values =
        operand < operands_.size() ? node_.input(operand)->facts.KnownInts() : std::nullopt;
    if (!values) Fail(Unsupported("its operand ", operand, " is not constant"));
    return values.value_or(Ints{0});
  }
  const Facts& facts(size_t operand) const { return node_.input(operand)->facts; }

 private:
  const Node& node_;
  const tf::NodeDef& source_;
  Values operands_;
};

struct Definition {
  std::function<Values(Defined&)> spell;
  bool changes_variable = false;  // Its ops then only stand for its work.
};
using Definitions = absl::flat_hash_map<std::string, Definition>;

void Define(Definitions& all, std::string_view name, std::function<Value*(Defined&)> spell) {
  all[name] = {[spell = std::move(spell)](Defined& node) { return Values{spell(node)}; }};
}

// A TensorArray's tensors are held by its flow, which every op on it passes on. Its handle then
// only says whether it may grow.
void DefineLists(Definitions& all) {
  using enum ListKind;
  const auto list = [](ListKind kind, bool grows = false) {
    return op::List{.kind = kind, .grows = grows};
  };
  Define(all, "TensorListReserve", [=](Defined& n) { return n[1].Then(list(kReserve)); });
  Define(all, "EmptyTensorList", [=](Defined& n) { return n.Index(0).Then(list(kReserve)); });
  Define(all, "TensorListFromTensor", [=](Defined& n) { return n[0].Then(list(kUnstack)); });
  Define(all, "TensorListGetItem", [=](Defined& n) { return n[0].Then(list(kGet), {n[1]}); });
  Define(all, "TensorListSetItem", [=](Defined& n) {
    return n[0].Then(list(kSet, n.attr("resize_if_index_out_of_bounds").b()), {n[1], n[2]});
  });
  Define(all, "TensorListPushBack", [=](Defined& n) { return n[0].Then(list(kInsert), {n[1]}); });
  Define(all, "TensorListLength",
         [=](Defined& n) { return n[0].Then(list(kLength)).As(DType::kI32); });
  Define(all, "TensorListStack", [=](Defined& n) { return n[0].Then(list(kStack)); });
  Define(all, "TensorListGather", [=](Defined& n) { return n[0].Then(list(kStack)).Gather(n[1]); });
  all["TensorListPopBack"] = {[=](Defined& n) -> Values {
    return {n[0].Then(list(kErase), {n.Index(-1)}), n[0].Then(list(kGet), {n.Index(-1)})};
  }};
  all["TensorArrayV3"] = {[=](Defined& n) -> Values {
    return {n.Index(n.attr("dynamic_size").b()), n[0].Then(list(kReserve))};
  }};
  Define(all, "TensorArrayReadV3", [=](Defined& n) { return n[2].Then(list(kGet), {n[1]}); });
  Define(all, "TensorArraySizeV3",
         [=](Defined& n) { return n[1].Then(list(kLength)).As(DType::kI32); });
  Define(all, "TensorArrayGatherV3",
         [=](Defined& n) { return n[2].Then(list(kStack)).Gather(n[1]); });
  Define(all, "TensorArrayWriteV3", [=](Defined& n) {
    const Expr flow = n[3];
    return flow.Then(list(kSet, n.status().ok() && n.facts(0).KnownScalar() != 0), {n[1], n[2]});
  });
  Define(all, "TensorArrayScatterV3", [=](Defined& n) -> Value* {
    const Expr rows = n[2], flow = n[3];
    if (!n.status().ok() || !n.facts(3).type.is_list() || flow.dtype() != DType::kUnknown ||
        n.facts(3).type.list_length->Contradicts(rows.shape().rank() > 0 ? rows.shape()[0] : Dim()))
      return n.Fail(Unsupported("it does not fill a new array"));
    return rows.Then(op::FillLike{})
        .Then(op::ScatterNd{}, {n[1].ExpandDims(1), rows})
        .Then(list(kUnstack));
  });
}

Expr Drawn(Defined& n, bool normal) {
  const uint64_t stated = static_cast<uint64_t>(n.Int("seed", 0)) * 65599 + n.Int("seed2", 0);
  return n[0].Then(
      op::Random{normal, stated != 0 ? static_cast<int64_t>(stated) : spelling::SeedFor(n.name())});
}

// Rounds to one of 2^bits steps between two bounds, which are first moved so that zero is a step.
// The gradient passes over the rounding. Outside the moved bounds it goes to the stated ones.
Expr FakeQuantized(Defined& n, Expr least, Expr most) {
  const double first = n.attr("narrow_range").b(), last = std::exp2(n.Int("num_bits", 8)) - 1;
  const Expr step = (most - least) / (last - first);
  const Expr zero =
      ((-least / step + first).AtLeast(first).AtMost(last) + 0.5).Map(UnaryKind::kFloor);
  const Expr low = (-zero + first) * step, high = (-zero + last) * step,
             clipped = n[0].AtLeast(low).AtMost(high);
  const Expr y =
      ((clipped - low) * step.Map(UnaryKind::kReciprocal) + 0.5).Map(UnaryKind::kFloor) * step +
      low;
  const Expr is_unset = least.Equals(0).And(most.Equals(0));
  const Expr unrounded = (n[0] < low).Choose(least, (n[0] > high).Choose(most, n[0]));
  return WithGradientOf(is_unset.Choose(0, y), is_unset.Choose(n[0], unrounded));
}

void DefineArrayOps(Definitions& all) {
  Define(all, "Einsum", [](Defined& n) {
    const absl::StatusOr<Value*> y = spelling::Einsum(n, n.attr("equation").s(), n.operands());
    return y.ok() ? *y : n.Fail(y.status());
  });
  Define(all, "OneHot", [](Defined& n) {
    return spelling::OneHot(n[0], n[1], n.Int("axis", -1)).Choose(n[2], n[3]);
  });
  Define(all, "ReverseSequence", [](Defined& n) {
    return spelling::ReverseSequences(n[0], n[1], n.Int("batch_dim", 0), n.Int("seq_dim", 0));
  });
  Define(all, "ReverseV2", [](Defined& n) {
    Expr y = n[0];
    for (const int64_t axis : n.Known(1)) y = y.Reverse(axis);
    return y;
  });
  Define(all, "MatrixBandPart", [](Defined& n) {
    const Expr diagonal = spelling::Diagonals(n[0]), below = n[1].As(DType::kI64),
               above = n[2].As(DType::kI64);
    return (below < 0)
        .Apply(BinaryKind::kOr, -diagonal <= below)
        .And((above < 0).Apply(BinaryKind::kOr, diagonal <= above))
        .Choose(n[0], 0);
  });
  Define(all, "Where", [](Defined& n) {
    if (n[0].Rank() == 0) n.Fail(Unsupported("a scalar"));
    return n[0].Then(op::NonZero{}).Transpose({1, 0});
  });
  Define(all, "GatherNd", [](Defined& n) { return n[0].Then(op::GatherNd{}, {n[1]}); });
  Define(all, "ScatterNd", [](Defined& n) {
    return n.Fill(n[2], n[1].dtype(), 0).Then(op::ScatterNd{Combiner::kAdd}, {n[0], n[1]});
  });
  Define(all, "TensorScatterUpdate",
         [](Defined& n) { return n[0].Then(op::ScatterNd{}, {n[1], n[2]}); });
  Define(all, "TensorScatterAdd",
         [](Defined& n) { return n[0].Then(op::ScatterNd{Combiner::kAdd}, {n[1], n[2]}); });
  // A negative segment is dropped, so it goes to one more row.
  Define(all, "UnsortedSegmentSum", [](Defined& n) {
    const Expr count = n[2].As(DType::kI64), segments = n[1].As(DType::kI64);
    const Expr zeros =
        n.Fill(n.Join({count + 1, n[0].Sizes(n[1].Rank(), n[0].Rank())}), n[0].dtype(), 0);
    return zeros
        .Then(op::ScatterNd{Combiner::kAdd},
              {(segments < 0).Choose(count, segments).ExpandDims(-1), n[0]})
        .Slice(0, 0, count);
  });
  for (const auto& [name, multiplies] : {std::pair{"Cumsum", false}, {"Cumprod", true}}) {
    Define(all, name, [multiplies](Defined& n) {
      return n[0].Then(
          op::CumulativeSum{n.attr("exclusive").b(), n.attr("reverse").b(), multiplies}, {n[1]});
    });
  }
  all["TopKV2"] = {[](Defined& n) -> Values {
    const Values top = n.AddAll(op::TopK{}, {n[0], n[1]}, 2);
    return {top[0], n.Of(top[1]).As(n.Type("index_type", DType::kI32))};
  }};
  Define(all, "InTopKV2", [](Defined& n) {
    const Expr target = n[0].Then(op::GatherElements{1}, {n[1].ExpandDims(1)});
    return ((n[0] > target).As(n[2].dtype()).Reduce(ReduceKind::kSum, {1}) < n[2])
        .And(target.Squeeze(1).Map(UnaryKind::kAbs) < INFINITY);
  });
  for (const char* name : {"NonMaxSuppressionV2", "NonMaxSuppressionV3"}) {
    Define(all, name, [](Defined& n) {
      Values operands = {n[1].Reshape({1, 1, n[1].Size(0)}), n[2], n[3]};
      if (n.operands().size() > 4) operands.push_back(n[4]);
      return n[0]
          .ExpandDims(0)
          .Then(op::NonMaxSuppression{}, operands)
          .Gather(2, 1)
          .As(DType::kI32);
    });
  }
}

void DefineArithmetic(Definitions& all) {
  using enum UnaryKind;
  Define(all, "L2Loss",
         [](Defined& n) { return n[0].Map(kSquare).ReduceAll(ReduceKind::kSum) / 2; });
  Define(all, "Softsign", [](Defined& n) { return n[0] / (n[0].Map(kAbs) + 1); });
  Define(all, "IsNan", [](Defined& n) { return n[0].Apply(BinaryKind::kNotEqual, n[0]); });
  Define(all, "IsInf", [](Defined& n) { return n[0].Map(kAbs).Equals(INFINITY); });
  Define(all, "IsFinite", [](Defined& n) { return n[0].Map(kAbs) < INFINITY; });
  Define(all, "ClipByValue", [](Defined& n) { return n[0].AtMost(n[2]).AtLeast(n[1]); });
  Define(all, "RandomUniform",
         [](Defined& n) { return Drawn(n, false).As(n.Type("dtype", DType::kF32)); });
  Define(all, "RandomStandardNormal",
         [](Defined& n) { return Drawn(n, true).As(n.Type("dtype", DType::kF32)); });
  Define(all, "FakeQuantWithMinMaxArgs", [](Defined& n) {
    const auto bound = [&](const char* name, double standard) {
      return n[0].Number(n.attr(name).has_f() ? n.attr(name).f() : standard);
    };
    return FakeQuantized(n, bound("min", -6), bound("max", 6));
  });
  for (const char* name : {"FakeQuantWithMinMaxVars", "FakeQuantWithMinMaxVarsPerChannel"})
    Define(all, name, [](Defined& n) { return FakeQuantized(n, n[1], n[2]); });
}

void DefineUpdates(Definitions& all) {
  // `spell` reads the variables through its second argument. A handle has no type to compute with,
  // so the gradient then stands in for it.
  const auto define = [&](std::initializer_list<std::string> names, int gradient, auto spell) {
    for (const std::string& name : names) {
      all[name] = {[=](Defined& n) {
                     const auto variable = [&](int operand) {
                       return n[n[operand].dtype() != DType::kUnknown ? operand : gradient];
                     };
                     return Values{spell(n, variable, n[gradient])};
                   },
                   /*changes_variable=*/true};
    }
  };
  using enum UnaryKind;
  define({"AssignAdd", "AssignSub", "AssignAddVariableOp", "AssignSubVariableOp"}, 1,
         [](Defined&, auto old, Expr change) { return old(0) + change; });
  define({"ApplyGradientDescent", "ResourceApplyGradientDescent"}, 2,
         [](Defined& n, auto old, Expr g) { return old(0) - g * n[1]; });
  define({"ApplyMomentum", "ResourceApplyMomentum", "ResourceApplyKerasMomentum"}, 3,
         [](Defined& n, auto old, Expr g) { return old(0) - (old(1) * n[4] + g) * n[2]; });
  define({"ApplyAdagrad", "ResourceApplyAdagrad"}, 3, [](Defined& n, auto old, Expr g) {
    return old(0) - g * n[2] * (old(1) + g.Map(kSquare)).Map(kRsqrt);
  });
  define({"ApplyRMSProp", "ResourceApplyRMSProp"}, 7, [](Defined& n, auto old, Expr g) {
    const Expr squares = g.Map(kSquare) + (old(1) - g.Map(kSquare)) * n[4];
    return old(0) - (old(2) * n[5] + g * n[3] * (squares + n[6]).Map(kRsqrt));
  });
  define({"ApplyAdam", "ResourceApplyAdam"}, 9, [](Defined& n, auto old, Expr g) {
    const Expr mean = g + (old(1) - g) * n[6],
               squares = g.Map(kSquare) + (old(2) - g.Map(kSquare)) * n[7];
    return old(0) - mean * n[5] / (squares.Map(kSqrt) + n[8]);
  });
}

const Definitions& AllDefinitions() {
  static const auto* const definitions = [] {
    auto* all = new Definitions;
    for (auto* define : {DefineLists, DefineArrayOps, DefineArithmetic, DefineUpdates})
      define(*all);
    return all;
  }();
  return *definitions;
}

}  // namespace

bool HasDefinition(std::string_view op) { return AllDefinitions().contains(op); }

std::vector<std::string> DefinedOps() {
  std::vector<std::string> names;
  for (const auto& [name, definition] : AllDefinitions())
    names.push_back(definition.changes_variable ? name + " (priced only)" : name);
  std::ranges::sort(names);
  return names;
}

absl::StatusOr<std::shared_ptr<const Graph>> SpellOut(const Node& node, bool only_to_price) {
  const auto definition = AllDefinitions().find(node.verbatim()->name);
  tf::NodeDef source;
  if (definition == AllDefinitions().end() || !source.ParseFromString(node.verbatim()->payload))
    return Unsupported(node.verbatim()->reason);
  if (definition->second.changes_variable && !only_to_price)
    return Unsupported("it changes a variable");
  auto body = std::make_shared<Graph>();
  Defined defined(*body, node, source);
  const Values results = definition->second.spell(defined);
  // No definition checks all that TensorFlow allows, so a node that surprises one stays as it is.
  if (!defined.status().ok()) return Unsupported(defined.status().message());
  if (std::ssize(results) < node.output_count()) return Unsupported("its output ", results.size());
  std::vector<Node*> effects;
  if (definition->second.changes_variable) effects.push_back(results[0]->node());
  RETURN_IF_ERROR(AddResults(*body, results, effects));
  return body;
}

}  // namespace grapnel::tensorflow
