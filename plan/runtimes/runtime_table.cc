#include "plan/runtimes/runtime_table.h"

#include <algorithm>
#include <cmath>

#include "absl/container/flat_hash_set.h"
#include "absl/container/node_hash_map.h"
#include "base/status.h"
#include "graph/op_traits.h"
#include "graph/step.h"
#include "graph/traversal.h"
#include "plan/runtimes/merged_launches.h"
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
  double element_bytes = 4;
  StridedView view;
  const Value* root = nullptr;  // What it is a view of, or itself.
  bool in_registers = false;
  MemoryReads reads;  // What reading all of it fetches. In registers, that is its own operands.

  double elements() const { return static_cast<double>(Product(view.dims)); }
  double bytes() const { return elements() * element_bytes; }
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
  return node.Is<op::Conv, op::ConvBackpropInput, op::ConvBackpropFilter, op::MatMul, op::Experts,
                 op::ExpertsGrad>() ||
         (composite != nullptr && composite->kind == CompositeKind::kAttention);
}
// The two factors, or attention's three, or what experts multiply. The rest are biases, masks and
// sizes.
bool IsFactor(const Node& node, int operand) {
  if (node.Is<op::Experts, op::ExpertsGrad>())
    return operand == ExpertsForm::kX ||
           (operand >= ExpertsForm::kGate && operand <= ExpertsForm::kDown);
  return IsProductNode(node) && operand < (node.Is<op::Conv, op::MatMul>() ? 2 : 3) &&
         IsFloat(node.input(operand)->dtype());
}

bool NeedsWholeOperand(const Use& use) {
  return !IsPlannable(*use.node) || IsProductNode(*use.node) || use.node->Is<op::Collective>();
}
bool AreOfOneNode(const std::vector<Use>& uses) {
  return std::ranges::all_of(uses, [&](const Use& use) { return use.node == uses[0].node; });
}
bool IsGated(UnaryKind kind) {
  using enum UnaryKind;
  return kind == kSwish || kind == kHardSwish || kind == kGelu || kind == kGeluTanh;
}

class RuntimeWalk {
 public:
  RuntimeWalk(const Graph& graph, const std::vector<Node*>& order, Runtime runtime, CardTypes types)
      : launches(graph.id_limit()),
        rules_(RuntimeRules::Of(runtime)),
        types_(types),
        storage_(order, types.storage, types.narrows_each_step),
        freezes_halves_(types.stores_halves) {
    const bool is_training = IsTrainingStep(graph);
    // Weights that are trained stay in f32, unless a trainer leaves those to its optimizer.
    has_master_weights_ = is_training && IsForLanguageModels(runtime);
    if (is_training && !has_master_weights_) rules_.autocasts = true, types_.stores_halves = false;
    rules_.autocasts &= types_.product_bytes < 4 && !types_.stores_halves;
    const std::vector<bool> skipped = rules_.skips_causal_masks
                                          ? MakersOfCausalMasks(order, graph.id_limit())
                                          : std::vector<bool>(graph.id_limit());
    for (const Node* node : order) {
      if (IsPlannable(*node)) Visit(*node, skipped[node->id()]);
    }
    if (rules_.merges_products) MergeSiblingProducts(order, is_training, launches);
  }

  // A view's memory stands for its root's, which it keeps alive.
  int64_t BytesHeld(const Value& value) const {
    const auto found = values_.find(&value);
    if (found == values_.end()) return KnownBytes(value);
    if (GrowsCache(*value.node())) return 0;
    const ValueOnCard& held = found->second;
    // Weights and caches stay alive by themselves.
    if (held.root != &value && (IsWeight(held.root) || GrowsCache(*held.root->node()))) return 0;
    return std::llround(std::min(held.bytes(), TotalOf(held.reads)));
  }

  std::vector<NodeLaunches> launches;

 private:
  void Visit(const Node& node, bool is_skipped) {
    if (is_skipped) {
      Store(*node.output(), StridedView::Dense(node.output()->shape().sizes()), 1);
      values_.at(node.output()).reads.clear();
    } else if (node.Is<op::Input, op::Constant>()) {
      Store(*node.output(), StridedView::Dense(node.output()->shape().sizes()),
            StoredBytes(*node.output()));
    } else if (ChangesOnlyStrides(node)) {
      for (int i = 0; i < node.output_count(); ++i) View(node, i);
    } else if (!IsFree(node.op()) && KnownBytes(*node.output()) > 0) {
      Compute(node);
    }
  }

  static double WidthOf(const Value& value) {
    return IsNibble(value.dtype()) ? 0.5 : static_cast<double>(SizeOf(value.dtype()));
  }

  // Whatever made it was not planned, so it is taken as it is declared.
  const ValueOnCard& At(const Value* value) {
    if (const auto found = values_.find(value); found != values_.end()) return found->second;
    Store(*value, StridedView::Dense(value->shape().sizes()), WidthOf(*value));
    return values_.at(value);
  }

  void Store(const Value& value, StridedView view, double element_bytes) {
    ValueOnCard& stored = values_[&value];
    stored.element_bytes = element_bytes, stored.view = std::move(view);
    stored.root = &value, stored.in_registers = false;
    stored.reads = {{&value, stored.bytes()}};
  }

  double HalfOrWider() const {
    return types_.stores_halves ? 2 : std::max(types_.product_bytes, 2);
  }
  // Only products with weights are quantized.
  double FactorBytes(const Node& product) const {
    const bool is_batched = product.Is<op::MatMul>() && product.input(1)->shape().rank() > 2;
    return is_batched || product.Is<op::Composite>()
               ? HalfOrWider()
               : std::min<double>(types_.product_bytes, HalfOrWider());
  }

  // The narrowest type that all its readers take.
  double BytesForReaders(const Value& value, double otherwise) const {
    double bytes = 0;
    for (const Use& use : ReadersThroughViews(value)) {
      const bool passes_on = !rules_.autocasts && use.node->Is<op::Conv, op::Pool>();
      bytes = std::max(bytes, IsFactor(*use.node, use.operand) ? FactorBytes(*use.node)
                              : passes_on ? std::min<double>(types_.product_bytes, otherwise)
                                          : otherwise);
    }
    return bytes > 0 ? bytes : otherwise;
  }

  double StoredBytes(const Value& value) const {
    if (const std::optional<double> narrow = storage_.BytesOf(value)) return *narrow;
    if (value.dtype() != DType::kF32) return WidthOf(value);
    if (HalfOrWider() == 4 || PartOf(*value.node()) == Part::kState) return 4;
    // A trained weight's first value is a constant too.
    const bool is_frozen = value.node()->Is<op::Constant>() &&
                           std::ranges::none_of(value.uses(), &Node::Is<op::Input>, &Use::node);
    const double plain = !rules_.autocasts ? HalfOrWider() : is_frozen && freezes_halves_ ? 2 : 4;
    const bool is_converted_once = !rules_.autocasts || types_.product_bytes == 1;
    return value.node()->Is<op::Constant>() && is_converted_once ? BytesForReaders(value, plain)
                                                                 : plain;
  }

  double ResultBytes(const Node& node, const Value& result) {
    if (const std::optional<double> narrow = storage_.BytesOf(result)) return *narrow;
    if (result.dtype() != DType::kF32) return WidthOf(result);
    if (HalfOrWider() == 4) return 4;
    double bytes = HalfOrWider();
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
    const bool adds = node.Is<op::BiasAdd>() || (node.Is<op::Binary>() && IsSum(node));
    return adds && node.input(0)->node()->Is<op::MatMul>() && node.input(0)->uses().size() == 1 &&
           node.input(0)->node()->input(1)->shape().rank() == 2 && IsWeight(node.input(1)) &&
           node.input(1)->shape().rank() == 1;
  }

  bool GrowsCache(const Node& node) const { return rules_.concatenates_in_place && IsCache(node); }

  // A server's kernels for experts also pick them.
  bool IsDoneByNeighbour(const Node& node) const {
    const auto* composite = node.As<op::Composite>();
    return rules_.attends_over_pages &&
           (IsCache(node) || node.Is<op::Route>() ||
            (composite != nullptr && composite->kind == CompositeKind::kRotary));
  }

  bool StaysInRegisters(const Node& node, CardKernel kernel, const MemoryReads& reads,
                        double bytes) const {
    const Value& result = *node.output();
    const bool is_pointwise =
        kernel == kElementwise || (kernel == kCopy && !node.Is<op::Concat, op::Pack>());
    if (!is_pointwise || (!rules_.fuses_neighbours && !IsInnerPart(result))) return false;
    const std::vector<Use> readers = ReadersThroughViews(result);
    const bool is_needed_whole = std::ranges::any_of(readers, NeedsWholeOperand);
    // Several readers each compute it again, which pays unless its operands are larger than it is.
    constexpr size_t kMostOperands = 16;
    return !is_needed_whole && reads.size() <= kMostOperands &&
           (AreOfOneNode(readers) || (TotalOf(reads) < 1.5 * bytes && !IsRealized(reads)));
  }

  // Inductor stores what several kernels need if it is made from more than four tensors, as a batch
  // norm's result is. So a squeeze-and-excitation block makes three passes over its image.
  bool IsRealized(const MemoryReads& reads) const {
    constexpr size_t kMostReadAgain = 4;
    return rules_.realizes_wide_reads && reads.size() > kMostReadAgain;
  }

  // A gated activation, such as x * sigmoid(x), reads x twice and works in f32. So it is x that
  // Inductor stores, in f32, and each reader applies the gate again.
  bool StoresOperandOfGate(const Node& node, const MemoryReads& reads) const {
    const auto* unary = node.As<op::Unary>();
    if (unary == nullptr || !IsRealized(reads) || !IsGated(unary->kind)) return false;
    const std::vector<Use> readers = ReadersThroughViews(*node.output());
    return !AreOfOneNode(readers) && std::ranges::none_of(readers, NeedsWholeOperand);
  }

  // The casts and copies that make an operand fit its kernel. Gives what the kernel then reads.
  MemoryReads Prepare(const Node& node, int operand, CardKernel kernel, NodeLaunches& launched) {
    const ValueOnCard& given = At(node.input(operand));
    const bool is_factor = IsFactor(node, operand);
    const bool is_widened = !rules_.fuses_neighbours && rules_.autocasts && operand == 0 &&
                            (kernel == kNorm || kernel == kReduction) && AutocastWidens(node);
    const bool is_weight = given.root->node()->Is<op::Constant>();
    const bool is_float = node.input(operand)->dtype() == DType::kF32;
    const double wanted = !is_float    ? given.element_bytes
                          : is_factor  ? FactorBytes(node)
                          : is_widened ? 4
                                       : given.element_bytes;
    const double bytes =
        std::min(given.bytes(), TotalOf(given.reads)) / given.element_bytes * wanted;
    const bool casts = wanted != given.element_bytes && !rules_.converts_as_it_loads &&
                       !storage_.BytesOf(*given.root);
    // A generated kernel writes the narrow copy beside its own result.
    std::optional<CardLaunch>& writer = launches[given.root->node()->id()].own;
    const bool is_cast_by_writer = casts && writer && IsWrittenToOrder(given) && !is_weight;
    if (is_cast_by_writer) {
      if (narrowed_.insert(given.root).second) writer->bytes += bytes;
    } else if (casts) {
      const double read = TotalOf(given.reads);
      launched.helpers.push_back({kCast, read + bytes, is_weight ? read : 0});
    }
    // A cast keeps the order of the axes, and closes the gaps.
    const StridedView view = casts ? CompactLike(given.view, given.view.dims) : given.view;
    const bool is_ordered_by_cast = casts && rules_.fuses_neighbours;
    if (!given.in_registers && !is_weight && !IsWrittenToOrder(given) && !is_ordered_by_cast &&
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

  // Ops on images and elementwise ones keep the order in which their operand lies. A convolution
  // that could not take that order has read a dense copy.
  StridedView ResultView(const Node& node, CardKernel kernel, const Ints& dims) {
    if (node.Is<op::Conv>()) {
      const StridedView& image = At(node.input(0)).view;
      if (!TakesStrides(node, 0, kernel, CompactLike(image, image.dims)))
        return StridedView::Dense(dims);
    }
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
      Store(result, ResultView(node, kernel, result.shape().sizes()),
            StoresOperandOfGate(node, reads) ? 4 : ResultBytes(node, result));
      written += values_.at(&result).bytes();
    }
    if (IsBiasOfProduct(node)) {
      // It is the matmul's own result, which a generated kernel could not have written to order.
      values_.at(node.output()).root = node.input(0);
      return;
    }
    if (IsDoneByNeighbour(node)) return;
    if (const auto* collective = node.As<op::Collective>()) {
      // A message is charged to its sender.
      if (collective->ranks > 1 && collective->kind != CollectiveKind::kReceive)
        launched.own = {kCollective, std::max(At(node.input(0)).bytes(), written)};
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
    if (kernel == kAttention) launched.mask = MaskShape::Of(node);
    if (!rules_.skips_causal_masks) launched.mask.window = 0;
    launched.linear = LinearSizes::Of(node), launched.format = storage_.FormatOf(node);
    // A norm of a sum is written by the kernel that writes the sum.
    if (rules_.fuses_neighbours && kernel == kNorm) {
      const ValueOnCard& operand = At(node.input(0));
      NodeLaunches& before = launches[operand.root->node()->id()];
      if (before.own && before.own->kernel == kElementwise) {
        unnamed_bytes -= operand.bytes();
        if (rules_.merges_products) unnamed_bytes += std::exchange(before.own, {})->bytes;
      }
    }
    // The optimizer reads a gradient, rewrites the master weight and its states in f32, and writes
    // the 16-bit weight.
    if (const auto* update = node.As<op::Update>(); update != nullptr && has_master_weights_) {
      launched.own = {kElementwise, result.elements() * (4 + 8 * (1 + update->states()) + 2)};
      return;
    }
    const double bytes = TotalOf(reads) + unnamed_bytes + std::max(written - bytes_in_place, 0.0);
    if (bytes_in_place >= written) return;
    launched.own = {kernel, std::max(bytes, written - bytes_in_place)};
    for (const MemoryRead& read : reads) {
      if (IsWeight(read.tensor) || GrowsCache(*RootOfViews(read.tensor)->node()))
        launched.own->weight_bytes += read.bytes;
    }
    AddLayoutConversions(node, kernel, written, launched);
  }

  void AddLayoutConversions(const Node& node, CardKernel kernel, double written,
                            NodeLaunches& launched) {
    // cuBLAS multiplies a pointwise filter into the planes as they lie, and PyTorch has a depthwise
    // kernel of its own.
    if (!rules_.converts_layouts || !(types_.on_tensor_cores || types_.convolves_in_tf32) ||
        (kernel != kConv && kernel != kGroupedConv))
      return;
    const ValueOnCard& image = At(node.input(node.Is<op::ConvBackpropInput>() ? 2 : 0));
    if (!LiesChannelsLast(node, CompactLike(image.view, image.view.dims)))
      launched.helpers.push_back(
          {kLayout, 2 * (image.elements() * types_.product_bytes + written)});
  }

  RuntimeRules rules_;
  CardTypes types_;
  StoragePlan storage_;
  bool freezes_halves_;  // What is not trained stays in the 16 bits that it was stored in.
  bool has_master_weights_ = false;
  absl::node_hash_map<const Value*, ValueOnCard> values_;
  absl::flat_hash_set<const Value*> narrowed_;  // Their writers also write a narrow copy.
};

KernelId KernelIdOf(const NodeLaunches& launched) {
  if (!launched.own) return KernelId::kNone;
  const CardKernel kernel = launched.own->kernel;
  if (kernel == kAttention) return KernelId::kAttention;
  if (kernel == kExperts) return KernelId::kExperts;
  if (kernel == kMatMul || kernel == kBatchedMatMul) return KernelId::kCublas;
  if (IsLibraryProduct(kernel)) return KernelId::kCudnn;
  return kernel == kNorm ? KernelId::kRowNorm : KernelId::kGpuLoop;
}

void TakeLaunches(const std::vector<Node*>& order, RuntimeWalk& walk, RuntimePlan& planned) {
  planned.launches = std::move(walk.launches);
  planned.plan.kernels.resize(planned.launches.size());
  for (const Node* node : order) {
    const NodeLaunches& launched = planned.launches[node->id()];
    if (IsPlannable(*node) || IsFree(node->op()))
      planned.plan.kernels[node->id()].id = KernelIdOf(launched);
    double copies = 0;
    for (const CardLaunch& helper : launched.helpers) copies += helper.bytes / 2;
    planned.scratch_bytes =
        std::max(planned.scratch_bytes, static_cast<int64_t>(std::min(copies, 1e18)));
  }
}

}  // namespace

RuntimeRules RuntimeRules::Of(Runtime runtime) {
  // clang-format off
  switch (runtime) {
    //                                   fuses  auto-  lay-   concat- over-  con-   skips  merges pages  real-
    //                                          casts  outs   enates  writes verts  masks                izes
    case Runtime::kFused:        return {true,  false, false, true,   true,  true,  true,  false, false, false};
    case Runtime::kEager:        return {false, true,  true,  false,  false, false, false, false, false, false};
    case Runtime::kCompiled:     return {true,  true,  false, false,  true,  false, false, false, false, true};
    case Runtime::kServer:       return {true,  false, false, true,   true,  true,  true,  true,  true,  false};
    case Runtime::kTrainer:      return {true,  false, false, false,  true,  true,  true,  true,  false, false};
    case Runtime::kEagerTrainer: return {false, false, true,  false,  false, true,  true,  false, false, false};
    case Runtime::kGrapnel:      break;  // costs/planner.h makes its plan.
  }
  // clang-format on
  return {};
}

absl::StatusOr<RuntimePlan> LaunchesForRuntime(const Graph& graph, Runtime runtime,
                                               CardTypes types) {
  ASSIGN_OR_RETURN(std::vector<Node*> order, TopologicalOrder(graph));
  RuntimePlan planned;
  RuntimeWalk walk(graph, order, runtime, types);
  TakeLaunches(order, walk, planned);
  planned.plan.order = std::move(order);
  return planned;
}

absl::StatusOr<RuntimePlan> PlanForRuntime(const Graph& graph, Runtime runtime, CardTypes types) {
  ASSIGN_OR_RETURN(const std::vector<Node*> order, TopologicalOrder(graph));
  RuntimeWalk walk(graph, order, runtime, types);
  const auto bytes_of = [&](const Value& value) { return walk.BytesHeld(value); };
  RuntimePlan planned;
  MemoryPlan& memory = planned.plan;
  ASSIGN_OR_RETURN(memory,
                   PlanMemory(graph, {.overwrites = RuntimeRules::Of(runtime).overwrites_operands,
                                      .bytes_of = bytes_of}));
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
  TakeLaunches(order, walk, planned);
  return planned;
}

}  // namespace grapnel
