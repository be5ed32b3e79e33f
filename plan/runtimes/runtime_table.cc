#include "plan/runtimes/runtime_table.h"

#include <algorithm>
#include <cmath>

#include "absl/container/node_hash_map.h"
#include "base/status.h"
#include "graph/op_traits.h"
#include "graph/step.h"
#include "graph/traversal.h"
#include "plan/runtimes/node_kinds.h"
#include "plan/runtimes/strides.h"

// One walk follows each value's type and strides, as PyTorch would give them, and whether it ever
// reaches memory. A kernel then moves the tensors in memory that it depends on, and its results.
//
//   relu(batch_norm(conv(x)) + side)     eager: 4 kernels, and a cast and transposes for the conv
//                                        compiled: the conv, and one kernel for the rest
//                                        fused: one kernel, as the optimizer has left one node

namespace grapnel {
namespace {

using enum CardKernel;

// Some bytes of a tensor in memory.
struct MemoryRead {
  const Value* tensor;
  double bytes;
};
using MemoryReads = absl::InlinedVector<MemoryRead, 4>;

struct ValueOnCard {
  int64_t element_bytes = 4;
  StridedView view;
  const Value* root = nullptr;  // What it is a view of, or itself.
  bool in_registers = false;
  MemoryReads reads;  // What reading all of it fetches. In registers, that is its own operands.

  double elements() const { return static_cast<double>(Product(view.dims)); }
  double bytes() const { return elements() * static_cast<double>(element_bytes); }
};

void Merge(MemoryReads& into, const MemoryReads& more) {
  for (const MemoryRead& read : more) {
    const auto same = std::ranges::find(into, read.tensor, &MemoryRead::tensor);
    if (same == into.end())
      into.push_back(read);
    else
      same->bytes = std::max(same->bytes, read.bytes);
  }
}

double TotalOf(const MemoryReads& reads) {
  double bytes = 0;
  for (const MemoryRead& read : reads) bytes += read.bytes;
  return bytes;
}

bool IsProductNode(const Node& node) {
  const auto* composite = node.As<op::Composite>();
  return node.Is<op::Conv, op::ConvBackpropInput, op::ConvBackpropFilter, op::MatMul>() ||
         (composite != nullptr && composite->kind == CompositeKind::kAttention);
}
// The two factors, or attention's three. The rest are biases, masks and sizes.
bool IsFactor(const Node& node, int operand) {
  return IsProductNode(node) && operand < (node.Is<op::Conv, op::MatMul>() ? 2 : 3) &&
         IsFloat(node.input(operand)->dtype());
}

class RuntimeWalk {
 public:
  RuntimeWalk(RuntimeRules rules, CardTypes types, int id_limit)
      : launches(id_limit), rules_(rules), types_(types) {
    rules_.autocasts &= types.product_bytes < 4 && !types.stores_halves;
  }

  void Visit(const Node& node) {
    if (!IsPlannable(node)) return;
    if (node.Is<op::Input, op::Constant>()) {
      Store(*node.output(), StridedView::Dense(node.output()->shape().sizes()),
            StoredBytes(*node.output()));
    } else if (ChangesOnlyStrides(node)) {
      for (int i = 0; i < node.output_count(); ++i) View(node, i);
    } else if (!IsFree(node.op()) && KnownBytes(*node.output()) > 0) {
      Compute(node);
    }
  }

  // A view's memory stands for its root's, which it keeps alive.
  int64_t BytesHeld(const Value& value) const {
    const auto found = values_.find(&value);
    if (found == values_.end()) return KnownBytes(value);
    if (GrowsCache(*value.node())) return 0;
    const ValueOnCard& held = found->second;
    return std::llround(std::min(held.bytes(), TotalOf(held.reads)));
  }

  std::vector<NodeLaunches> launches;

 private:
  // Whatever made it was not planned, so it is taken as it is declared.
  const ValueOnCard& At(const Value* value) {
    if (const auto found = values_.find(value); found != values_.end()) return found->second;
    Store(*value, StridedView::Dense(value->shape().sizes()), SizeOf(value->dtype()));
    return values_.at(value);
  }

  void Store(const Value& value, StridedView view, int64_t element_bytes) {
    ValueOnCard& stored = values_[&value];
    stored.element_bytes = element_bytes, stored.view = std::move(view);
    stored.root = &value, stored.in_registers = false;
    stored.reads = {{&value, stored.bytes()}};
  }

  int64_t HalfOrWider() const {
    return types_.stores_halves ? 2 : std::max(types_.product_bytes, 2);
  }
  // Only products with weights are quantized.
  int64_t FactorBytes(const Node& product) const {
    const bool is_batched = product.Is<op::MatMul>() && product.input(1)->shape().rank() > 2;
    return is_batched || product.Is<op::Composite>()
               ? HalfOrWider()
               : std::min<int64_t>(types_.product_bytes, HalfOrWider());
  }

  // The narrowest type that all its readers take.
  int64_t BytesForReaders(const Value& value, int64_t otherwise) const {
    int64_t bytes = 0;
    for (const Use& use : ReadersThroughViews(value)) {
      const bool passes_on = !rules_.autocasts && use.node->Is<op::Conv, op::Pool>();
      bytes = std::max(bytes, IsFactor(*use.node, use.operand) ? FactorBytes(*use.node)
                              : passes_on ? std::min<int64_t>(types_.product_bytes, otherwise)
                                          : otherwise);
    }
    return bytes > 0 ? bytes : otherwise;
  }

  int64_t StoredBytes(const Value& value) const {
    if (value.dtype() != DType::kF32) return SizeOf(value.dtype());
    if (HalfOrWider() == 4) return 4;
    const int64_t plain = rules_.autocasts ? 4 : HalfOrWider();
    const bool is_converted_once = !rules_.autocasts || types_.product_bytes == 1;
    return value.node()->Is<op::Constant>() && is_converted_once ? BytesForReaders(value, plain)
                                                                 : plain;
  }

  int64_t ResultBytes(const Node& node, const Value& result) {
    if (result.dtype() != DType::kF32) return SizeOf(result.dtype());
    if (HalfOrWider() == 4) return 4;
    int64_t bytes = HalfOrWider();
    if (rules_.autocasts && !IsProductNode(node)) {
      // The widest operand decides, but not a number, nor the vectors of a batch norm or a bias.
      const size_t deciding =
          node.Is<op::BatchNorm, op::BiasAdd>() || IsBiasOfProduct(node) ? 1 : node.inputs().size();
      for (size_t i = 0; i < deciding; ++i) {
        if (node.input(i)->dtype() == DType::kF32 && node.input(i)->shape().elements() != 1)
          bytes = std::max(bytes, At(node.input(i)).element_bytes);
      }
      if (AutocastWidens(node)) bytes = 4;
    }
    // A kernel that is generated for its place also casts for its readers.
    const bool casts = rules_.fuses_neighbours && (!rules_.autocasts || !IsProductNode(node));
    return casts ? std::min(bytes, BytesForReaders(result, bytes)) : bytes;
  }

  void View(const Node& node, int output) {
    const Value& result = *node.output(output);
    ValueOnCard viewed = At(ViewedBy(node, output));
    const Ints dims = result.shape().sizes();
    std::optional<StridedView> view = StridedView{dims, viewed.view.strides};
    if (IsView(node.op())) {
      view = Reshaped(viewed.view, dims);
    } else if (node.Is<op::Transpose>()) {
      Ints order = node.input(1)->facts.KnownInts().value_or(Ints());
      for (int64_t& axis : order) axis = *ResolveAxis(axis, std::ssize(dims));
      if (order.size() == dims.size()) view = viewed.view.Permuted(order);
    } else if (node.Is<op::BroadcastTo>()) {
      view = StridedView::Broadcasting(viewed.view.dims, dims);
    } else if (dims.size() != viewed.view.dims.size()) {
      view = WithoutIndexedAxes(viewed.view, dims);
    }
    if (!view && !IsWrittenToOrder(viewed)) return Compute(node);
    const double share = static_cast<double>(Product(dims)) / std::max(viewed.elements(), 1.0);
    for (MemoryRead& read : viewed.reads) {
      // Two parts of one tensor are two reads.
      if (share < 1)
        read = {viewed.root->node()->Is<op::Constant>() ? read.tensor : &result,
                read.bytes * share};
    }
    viewed.view = view.value_or(StridedView::Dense(dims));
    values_[&result] = std::move(viewed);
  }

  // Indexing drops axes. The others are found again by their sizes, from the last.
  static StridedView WithoutIndexedAxes(const StridedView& whole, const Ints& dims) {
    StridedView part = StridedView::Dense(dims);
    for (size_t to = dims.size(), from = whole.dims.size(); to > 0 && from > 0; --from) {
      if (whole.dims[from - 1] == dims[to - 1]) part.strides[--to] = whole.strides[from - 1];
    }
    return part;
  }

  // Whether a generated kernel writes it, and so can use whatever order its reader needs.
  bool IsWrittenToOrder(const ValueOnCard& value) const {
    const Node& producer = *value.root->node();
    if (!rules_.fuses_neighbours || producer.Is<op::Input>()) return false;
    return producer.Is<op::Constant>() || (IsPlannable(producer) && !IsProductNode(producer));
  }

  // A linear layer is one call, though files spell it as a matmul and a sum.
  bool IsBiasOfProduct(const Node& node) const {
    const auto* sum = node.As<op::Binary>();
    const bool adds = node.Is<op::BiasAdd>() || (sum != nullptr && sum->kind == BinaryKind::kAdd);
    return adds && node.input(0)->node()->Is<op::MatMul>() && node.input(0)->uses().size() == 1 &&
           node.input(0)->node()->input(1)->shape().rank() == 2 &&
           node.input(1)->node()->Is<op::Constant>() && node.input(1)->shape().rank() == 1;
  }

  // PyTorch's cache is a concatenation of what was fed with the new token, which is fetched.
  bool GrowsCache(const Node& node) const {
    return rules_.concatenates_in_place && node.Is<op::Concat>() &&
           node.input(0)->node()->Is<op::Input>() &&
           std::ranges::any_of(node.output()->uses(), &Node::Is<op::Output>, &Use::node);
  }

  bool StaysInRegisters(const Node& node, CardKernel kernel, const MemoryReads& reads,
                        double bytes) const {
    const Value& result = *node.output();
    const bool is_pointwise =
        kernel == kElementwise || (kernel == kCopy && !node.Is<op::Concat, op::Pack>());
    if (!is_pointwise || (!rules_.fuses_neighbours && !IsInnerPart(result))) return false;
    const std::vector<Use> readers = ReadersThroughViews(result);
    const bool is_needed_whole = std::ranges::any_of(readers, [](const Use& use) {
      return !IsPlannable(*use.node) || IsProductNode(*use.node);
    });
    const bool has_one_reader =
        std::ranges::all_of(readers, [&](const Use& use) { return use.node == readers[0].node; });
    // Several readers each compute it again, which pays unless its operands are larger than it is.
    constexpr size_t kMostOperands = 16;
    return !is_needed_whole && reads.size() <= kMostOperands &&
           (has_one_reader || TotalOf(reads) < 1.5 * bytes);
  }

  // The casts and copies that make an operand fit its kernel. Gives what the kernel then reads.
  MemoryReads Prepare(const Node& node, int operand, CardKernel kernel, NodeLaunches& launched) {
    const ValueOnCard& given = At(node.input(operand));
    const bool is_factor = IsFactor(node, operand);
    const bool is_widened = !rules_.fuses_neighbours && rules_.autocasts && operand == 0 &&
                            (kernel == kNorm || kernel == kReduction) && AutocastWidens(node);
    const bool is_weight = given.root->node()->Is<op::Constant>();
    const bool is_float = node.input(operand)->dtype() == DType::kF32;
    const int64_t wanted = !is_float    ? given.element_bytes
                           : is_factor  ? FactorBytes(node)
                           : is_widened ? 4
                                        : given.element_bytes;
    const double bytes = std::min(given.bytes(), TotalOf(given.reads)) /
                         static_cast<double>(given.element_bytes) * static_cast<double>(wanted);
    const bool casts = wanted != given.element_bytes && !rules_.converts_as_it_loads;
    if (casts) {
      const double read = TotalOf(given.reads);
      launched.helpers.push_back({kCast, read + bytes, is_weight ? read : 0});
    }
    // A cast keeps the order of the axes, and closes the gaps.
    const StridedView view = casts ? CompactLike(given.view, given.view.dims) : given.view;
    if (!given.in_registers && !is_weight && !IsWrittenToOrder(given) &&
        !TakesStrides(node, operand, kernel, view))
      launched.helpers.push_back({kCopy, 2 * bytes});
    // A copy that a cast made is no tensor of the graph.
    return casts ? MemoryReads{{nullptr, bytes}} : given.reads;
  }

  bool TakesStrides(const Node& node, int operand, CardKernel kernel,
                    const StridedView& view) const {
    if (kernel == kMatMul && operand == 0) return IsOneMatrix(view);
    if (kernel == kBatchedMatMul && operand < 2) return IsBatchOfMatrices(view);
    if (operand > 0 || kernel == kAttention) return true;
    if (node.Is<op::Conv>()) return IsContiguous(view) || LiesChannelsLast(node, view);
    return rules_.fuses_neighbours || !node.Is<op::Softmax, op::Composite>() || IsContiguous(view);
  }

  static bool LiesChannelsLast(const Node& node, const StridedView& image) {
    return IsContiguous(image.Permuted(
        ChannelsLastPermutation(static_cast<int>(image.dims.size()), LayoutOf(node.op()))));
  }

  // Ops on images and elementwise ones keep the order in which their operand lies.
  StridedView ResultView(const Node& node, CardKernel kernel, const Ints& dims) {
    if (kernel == kElementwise ||
        node.Is<op::Conv, op::Pool, op::BatchNorm, op::Pad, op::Concat>()) {
      for (const Value* operand : node.inputs()) {
        const Ints sizes = operand->shape().sizes();
        if (sizes.size() == dims.size() && (kernel != kElementwise || sizes == dims))
          return CompactLike(At(operand).view, dims);
      }
    }
    return StridedView::Dense(dims);
  }

  // PyTorch loads whole vectors only if all operands lie alike and have one type.
  bool IsVectorized(const Node& node, const ValueOnCard& result) {
    return node.Is<op::BatchNorm>() ||
           std::ranges::all_of(node.inputs(), [&](const Value* operand) {
             const ValueOnCard& given = At(operand);
             return given.elements() == 1 ||
                    (given.view.dims == result.view.dims && IsCompact(given.view) &&
                     given.element_bytes == result.element_bytes &&
                     CompactLike(given.view, given.view.dims).strides == result.view.strides);
           });
  }

  void Compute(const Node& node) {
    CardKernel kernel = KernelKindOf(node);
    NodeLaunches& launched = launches[node.id()];
    MemoryReads reads;
    double unnamed_bytes = 0, bytes_in_place = 0;
    for (int i = 0; i < std::ssize(node.inputs()) && !ReadsOnlyShapes(node.op()); ++i) {
      MemoryReads more = Prepare(node, i, kernel, launched);
      if (more.size() == 1 && more[0].tensor == nullptr) {
        unnamed_bytes += more[0].bytes;
      } else if (node.Is<op::Concat>() && rules_.concatenates_in_place &&
                 (IsProductNode(*node.input(i)->node()) || (i == 0 && GrowsCache(node)))) {
        bytes_in_place += TotalOf(more);
      } else {
        if (i == 0 && AccessOf(node.op()) == Access::kPartOfFirst) {
          const double share = static_cast<double>(node.output()->shape().elements().value()) /
                               std::max(At(node.input(0)).elements(), 1.0);
          for (MemoryRead& read : more) read.bytes *= std::min(share, 1.0);
        }
        Merge(reads, more);
      }
    }
    double written = 0;
    for (int i = 0; i < node.output_count(); ++i) {
      const Value& result = *node.output(i);
      Store(result, ResultView(node, kernel, result.shape().sizes()), ResultBytes(node, result));
      written += values_.at(&result).bytes();
    }
    if (IsBiasOfProduct(node)) {
      // It is the matmul's own result, which a generated kernel could not have written to order.
      values_.at(node.output()).root = node.input(0);
      return;
    }
    if (StaysInRegisters(node, kernel, reads, written)) {
      values_.at(node.output()).in_registers = true;
      values_.at(node.output()).reads = reads;
      return;
    }
    const ValueOnCard& result = values_.at(node.output());
    if (kernel == kElementwise && !rules_.fuses_neighbours && !IsVectorized(node, result))
      kernel = kBroadcast;
    if (kernel == kAttention) launched.is_causal = HasCausalMask(node);
    // A norm of a sum is written by the kernel that writes the sum.
    if (rules_.fuses_neighbours && kernel == kNorm) {
      const ValueOnCard& operand = At(node.input(0));
      const NodeLaunches& before = launches[operand.root->node()->id()];
      if (before.own && before.own->kernel == kElementwise) unnamed_bytes -= operand.bytes();
    }
    const double bytes = TotalOf(reads) + unnamed_bytes + std::max(written - bytes_in_place, 0.0);
    if (bytes_in_place >= written) return;
    launched.own = {kernel, std::max(bytes, written - bytes_in_place)};
    for (const MemoryRead& read : reads)
      launched.own->weight_bytes += read.tensor->node()->Is<op::Constant>() ? read.bytes : 0;
    AddLayoutConversions(node, kernel, written, launched);
  }

  void AddLayoutConversions(const Node& node, CardKernel kernel, double written,
                            NodeLaunches& launched) {
    // cuBLAS multiplies a pointwise filter into the planes as they lie, and PyTorch has a depthwise
    // kernel of its own.
    if (!rules_.converts_layouts || !types_.on_tensor_cores ||
        (kernel != kConv && kernel != kGroupedConv))
      return;
    const ValueOnCard& image = At(node.input(node.Is<op::ConvBackpropInput>() ? 2 : 0));
    if (!LiesChannelsLast(node, CompactLike(image.view, image.view.dims)))
      launched.helpers.push_back(
          {kLayout, 2 * (image.elements() * types_.product_bytes + written)});
  }

  RuntimeRules rules_;
  CardTypes types_;
  absl::node_hash_map<const Value*, ValueOnCard> values_;
};

KernelId KernelIdOf(const NodeLaunches& launched) {
  if (!launched.own) return KernelId::kNone;
  const CardKernel kernel = launched.own->kernel;
  if (kernel == kAttention) return KernelId::kAttention;
  if (kernel == kMatMul || kernel == kBatchedMatMul) return KernelId::kCublas;
  if (IsLibraryProduct(kernel)) return KernelId::kCudnn;
  return kernel == kNorm ? KernelId::kRowNorm : KernelId::kGpuLoop;
}

}  // namespace

RuntimeRules RuntimeRules::Of(Runtime runtime) {
  // clang-format off
  switch (runtime) {
    //                               fuses  autocasts layouts concatenates overwrites converts
    case Runtime::kFused:    return {true,  false,    false,  true,        true,      true};
    case Runtime::kEager:    return {false, true,     true,   false,       false,     false};
    case Runtime::kCompiled: return {true,  true,     false,  false,       true,      false};
  }
  // clang-format on
  return {};
}

absl::StatusOr<RuntimePlan> PlanForRuntime(const Graph& graph, Runtime runtime, CardTypes types) {
  RuntimeRules rules = RuntimeRules::Of(runtime);
  // Weights that are trained stay in f32 in any runtime.
  if (IsTrainingStep(graph)) rules.autocasts = true, types.stores_halves = false;
  RuntimeWalk walk(rules, types, graph.id_limit());
  ASSIGN_OR_RETURN(const std::vector<Node*> order, TopologicalOrder(graph));
  for (const Node* node : order) walk.Visit(*node);

  const auto bytes_of = [&](const Value& value) { return walk.BytesHeld(value); };
  RuntimePlan planned;
  MemoryPlan& memory = planned.plan;
  ASSIGN_OR_RETURN(
      memory, PlanMemory(graph, {.overwrites = rules.overwrites_operands, .bytes_of = bytes_of}));
  // The planner counts weights and inputs as the file has them.
  for (MemoryPlan::Block& block : memory.blocks) {
    if (!block.value->node()->Is<op::Input, op::Constant>() ||
        PartOf(*block.value->node()) == Part::kWeight)
      continue;
    int64_t& total =
        block.value->node()->Is<op::Input>() ? memory.input_bytes : memory.weight_bytes;
    const int64_t declared = std::exchange(block.bytes, bytes_of(*block.value));
    if (total != kSaturated) total -= declared - block.bytes;
  }
  planned.plan.kernels.resize(graph.id_limit());
  for (const Node* node : order) {
    const NodeLaunches& launched = walk.launches[node->id()];
    if (IsPlannable(*node) || IsFree(node->op()))
      planned.plan.kernels[node->id()].id = KernelIdOf(launched);
    double copies = 0;
    for (const CardLaunch& helper : launched.helpers) copies += helper.bytes / 2;
    planned.scratch_bytes =
        std::max(planned.scratch_bytes, static_cast<int64_t>(std::min(copies, 1e18)));
  }
  planned.launches = std::move(walk.launches);
  return planned;
}

}  // namespace grapnel
