#include "workflows/runtimes.h"

#include <algorithm>
#include <array>
#include <map>
#include <set>

#include "base/enum_names.h"
#include "base/status.h"
#include "base/text.h"
#include "costs/gpu/gpu_terms.h"
#include "formats/huggingface/decoder.h"
#include "graph/step.h"
#include "optimizers/passes.h"
#include "plan/runtimes/node_kinds.h"
#include "workflows/sizes/input_shapes.h"

namespace grapnel {
namespace {

bool IsBinary(const Node& node, BinaryKind kind) {
  return node.Is<op::Binary>() && node.As<op::Binary>()->kind == kind;
}

// The nearest node above a value that passes a test, through at most so many elementwise ops and
// reshapes.
const Node* FindAbove(const Value* value, int depth, const auto& is_wanted) {
  const Node* node = value->node();
  if (is_wanted(*node)) return node;
  if (depth == 0 || !node->Is<op::Binary, op::Select, op::Cast, op::Identity, op::Reshape>())
    return nullptr;
  for (const Value* operand : node->inputs()) {
    if (const Node* found = FindAbove(operand, depth - 1, is_wanted)) return found;
  }
  return nullptr;
}

// Before opset 23, exporters spell scaled_dot_product_attention with the root of its scale on both
// the queries and the keys. Nobody writes that by hand.
bool IsExportedAttention(const Node& softmax) {
  const Node* scores =
      FindAbove(softmax.input(0), 4, [](const Node& node) { return node.Is<op::MatMul>(); });
  return scores != nullptr && std::ranges::all_of(scores->inputs(), [](const Value* factor) {
           return IsBinary(*factor->node(), BinaryKind::kMul) &&
                  factor->node()->input(1)->shape().elements() == 1;
         });
}

// Whether a node shows that the model's author wrote out attention, GELU or RMSNorm, op by op.
bool IsWrittenByHand(const Node& node) {
  if (node.output_count() != 1 || IsInnerPart(*node.output())) return false;
  if (node.Is<op::Softmax>()) return !IsExportedAttention(node);
  const auto is_power = [](const Node& other) { return IsBinary(other, BinaryKind::kPow); };
  if (const auto* unary = node.As<op::Unary>())
    return unary->kind == UnaryKind::kTanh && FindAbove(node.input(0), 4, is_power) != nullptr;
  // A mean of squares that are not centered. Old opsets spell LayerNorm with centered ones.
  const Node* squares = node.Is<op::Reduce>() ? node.input(0)->node() : nullptr;
  return squares != nullptr && is_power(*squares) &&
         !IsBinary(*squares->input(0)->node(), BinaryKind::kSub);
}

// PyTorch keeps the ops that it is given. These two are single ops there, which files spell in
// parts.
void KeepPyTorchOps(PipelineOptions& pipeline) {
  for (const Pass& pass : OptionalPasses()) {
    if ((pass.run == passes::FuseNorms || pass.run == passes::FuseAttention) &&
        !pipeline.disabled.contains(pass.name))
      pipeline.extra_passes.push_back({"pytorch_ops", "", pass.run});
  }
  for (const std::string_view name : kCompositePasses) pipeline.disabled.emplace(name);
  pipeline.disabled.insert({"fold_batch_norm", "fuse_epilogues", "fuse_gradients", "pad"});
}

// The passes whose like other runtimes have. The rest, such as adding up a RepVGG's branches, are
// Grapnel's own, and so is any new pass until it is listed here.
void KeepCommonPasses(PipelineOptions& pipeline) {
  // clang-format off
  static constexpr auto kCommon = std::to_array<std::string_view>({
      "prune", "unfuse", "branches", "identities", "fold_constants", "arithmetic",
      "gated_activations", "cse", "flow_constants", "recurrence", "bodies", "channels_last",
      "transposes", "reshaped_products", "near_misses", "dilation", "pad", "fold_batch_norm",
      "fuse_norms", "fuse_attention", "fuse_rotary", "fuse_epilogues", "fuse_gradients",
      "fuse_regions", "integer_sums", "move_conversions", "quantized", "dequantize_constants"});
  // clang-format on
  for (const Pass& pass : OptionalPasses()) {
    if (std::ranges::count(kCommon, pass.name) == 0) pipeline.disabled.emplace(pass.name);
  }
}

bool TakesAsWeights(const Use& use) {
  return use.node->Is<op::Conv, op::MatMul>() && use.operand == 1;
}
bool DequantizesValues(const Use& use) {
  return use.node->Is<op::Dequantize>() && use.operand == 0;
}

// Folding and transposing real weights would take most of a price's time, and change nothing of it.
absl::Status StripWeightsOfProducts(Graph& graph) {
  constexpr int64_t kLeastBytes = 16 << 10;
  for (Node* node : graph.NodesOf<op::Constant>()) {
    const Tensor weights = node->As<op::Constant>()->value;
    if (weights.stripped() || weights.type().bytes() < kLeastBytes ||
        !std::ranges::all_of(ReadersThroughViews(*node->output()), TakesAsWeights))
      continue;
    ASSIGN_OR_RETURN(Tensor stripped, Tensor::Stripped(weights.dtype(), weights.dims()));
    graph.SetOp(node, op::Constant{std::move(stripped)});
  }
  return absl::OkStatus();
}

absl::StatusOr<Tensor> Widened(const Tensor& halves) {
  constexpr int64_t kMostElementsToRead = 1 << 15;
  // A mask is told by its values, and is as large as weights.
  constexpr int64_t kMostMaskElements = 1 << 22;
  const bool may_be_mask = halves.dims().size() > 2 && halves.dims()[0] == 1;
  if (halves.stripped() ||
      halves.elements() > (may_be_mask ? kMostMaskElements : kMostElementsToRead))
    return Tensor::Stripped(DType::kF32, halves.dims());
  return Tensor::FromReals(DType::kF32, halves.dims(), halves.ToReals());
}

std::set<std::string> NamesOfInterface(const Graph& graph) {
  std::set<std::string> names;
  for (const Node* node : graph.NodesOf<op::Input>()) names.insert(node->As<op::Input>()->tensor);
  for (const Node* node : graph.NodesOf<op::Output>()) names.insert(node->As<op::Output>()->tensor);
  return names;
}

}  // namespace

void ExpandLatentsOfPrompt(Model& model) {
  const auto architecture = huggingface::ArchitectureOf(model.graph);
  if (!architecture.ok() || !architecture->latents ||
      !model.graph.NodesOf<op::Collective>().empty())
    return;
  Notes repeated;
  const ShapeMap shapes = ChooseShapes(model, UnknownSizes::kAsk, repeated).value_or(ShapeMap());
  const auto ids = shapes.find("input_ids");
  if (ids == shapes.end() || ids->second.rank() != 2 ||
      ids->second[1].value() <= kMostDecodedQueries)
    return;
  absl::StatusOr<Graph> expanded =
      huggingface::RebuildDecoder(model.graph, {.expands_latents = true});
  if (expanded.ok() && NamesOfInterface(*expanded) == NamesOfInterface(model.graph))
    model.graph = *std::move(expanded);
}

bool HasHandWrittenAttention(const Graph& graph) {
  return std::ranges::any_of(graph.NodesOf<op::Softmax>(),
                             [](const Node* node) { return IsWrittenByHand(*node); });
}

absl::StatusOr<Device> AsPriced(Device device, const ExecutionOptions& options) {
  if (!options.optimize && device.runtime == Runtime::kFused) device.runtime.reset();
  if (device.runtime != Runtime::kGrapnel) return device;
  if (constexpr double kOldestCapability = 8; device.card->compute_capability < kOldestCapability)
    return Invalid("Grapnel's CUDA backend needs compute capability 8.0, and the ",
                   Printable(device.card->model), " has ", device.card->compute_capability);
  if (device.precision > Precision::kBf16)
    return Invalid("Grapnel's CUDA backend has no precision ", NameOf(device.precision));
  device.host = DeviceOfCudaSession(device, options).host;
  device.profile_fits = false;  // The card's timings are of other people's kernels.
  return device;
}

Device DeviceOfCudaSession(const Device& card, const ExecutionOptions& options) {
  SessionOptions session = options.session;
  session.backend = BackendKind::kCuda, session.precision = card.precision;
  session.priced_as.reset();
  return session.device();
}

void StoreHalves(Precision stored, Device& device) {
  device.stores_halves = true;
  for (const Precision half : {stored, Precision::kFp16}) {
    if (device.precision < Precision::kFp16 && RateOf(*device.card, half) > 0)
      device.precision = half;
  }
}

absl::Status WidenHalves(Graph& graph, Device& device) {
  std::map<DType, double> elements;
  for (const Node* node : graph.NodesOf<op::Constant>()) {
    const Tensor& value = node->As<op::Constant>()->value;
    elements[value.dtype()] += static_cast<double>(value.elements());
  }
  const double f16 = elements[DType::kF16], bf16 = elements[DType::kBf16];
  if (f16 + bf16 <= elements[DType::kF32]) return absl::OkStatus();
  StoreHalves(bf16 > f16 ? Precision::kBf16 : Precision::kFp16, device);
  // What is not understood may need its types as they are.
  if (!graph.VerbatimNodes().empty() || !graph.NodesOf<op::BitCast>().empty())
    return absl::OkStatus();
  for (Node* node : graph.nodes()) {
    if (node->output_count() == 0 || !IsHalf(node->output()->dtype())) continue;
    if (const auto* constant = node->As<op::Constant>()) {
      ASSIGN_OR_RETURN(Tensor wide, Widened(constant->value));
      graph.SetOp(node, op::Constant{std::move(wide)});
    } else if (node->Is<op::Input>()) {
      op::Input input = *node->As<op::Input>();
      input.type.dtype = DType::kF32;
      graph.SetOp(node, std::move(input));
    } else if (node->Is<op::Cast>()) {
      graph.SetOp(node, op::Cast{DType::kF32});
    }
  }
  return graph.Reinfer();
}

absl::Status TakeQuantizingAsPrecision(Graph& graph, Device& device) {
  double floats = 0, bytes = 0, nibbles = 0;
  for (const Node* node : graph.NodesOf<op::Constant>()) {
    const Tensor& value = node->As<op::Constant>()->value;
    const auto elements = static_cast<double>(value.elements());
    if (std::ranges::any_of(node->output()->uses(), DequantizesValues)) {
      (IsNibble(value.dtype()) ? nibbles : bytes) += elements;
    } else if (IsFloat(value.dtype()) &&
               std::ranges::any_of(ReadersThroughViews(*node->output()), TakesAsWeights)) {
      floats += elements;
    }
  }
  if (bytes + nibbles <= floats || IsTrainingStep(graph)) return absl::OkStatus();
  bool narrows_activations = false;
  for (Node* node : graph.NodesOf<op::Dequantize>()) {
    const Node& source = *node->input(0)->node();
    Value* result = node->output();
    if (source.Is<op::Quantize>() && source.input(0)->dtype() == result->dtype()) {
      graph.ReplaceAllUses(result, source.input(0));
      narrows_activations = true;
    } else if (source.Is<op::Constant>() && result->shape().rank() > 0) {
      ASSIGN_OR_RETURN(Tensor wide, Tensor::Stripped(result->dtype(), result->shape().sizes()));
      graph.ReplaceAllUses(result, graph.AddConstant(source.name(), std::move(wide)));
    }
  }
  graph.Prune();
  // No precision stands for bytes that are only widened, so those count as 16 bits.
  StoreHalves(nibbles > bytes       ? Precision::kInt4
              : narrows_activations ? Precision::kInt8
                                    : Precision::kFp16,
              device);
  return graph.Reinfer();
}

absl::StatusOr<std::vector<Decision>> RewriteAsRuntime(Graph& graph, const Device& device,
                                                       const ExecutionOptions& options,
                                                       const HostRules& host) {
  if (!options.optimize) return std::vector<Decision>();
  RETURN_IF_ERROR(StripWeightsOfProducts(graph));
  // These runtimes fuse whatever they can, so a plain roofline decides, and no fit's error does.
  // The CPU's target is the one that forms norms and attention. Without lanes, it forms none of the
  // convolution blocks that only our CPU kernels run.
  Device roofline = DataSheetGpu(Precision::kFp32);
  roofline.card.reset();
  roofline.uses_winograd = false;
  roofline.vector_gflops = roofline.fma_gflops = 1e12;
  PipelineOptions pipeline{.target = Target::kCpu,
                           .device = roofline,
                           .disabled = options.disabled_passes,
                           .host = host,
                           .stage = options.stage};
  KeepCommonPasses(pipeline);
  if (device.runtime != Runtime::kFused) KeepPyTorchOps(pipeline);
  if (device.runtime == Runtime::kEager) pipeline.disabled.insert("channels_last");
  if (graph.NodesOf<op::Dequantize>().empty())
    pipeline.disabled.insert(
        {"integer_sums", "move_conversions", "quantized", "dequantize_constants"});
  // A card's libraries have quantized kernels of their own.
  pipeline.host.takes_regions &= graph.NodesOf<op::Dequantize>().empty();
  // No pass absorbs a tensor that is fetched.
  std::vector<Node*> fetches;
  for (const Node* node : graph.nodes()) {
    // torch.compile fuses the other two again, and in fp32 leaves attention as it is written.
    const bool stays = device.runtime == Runtime::kEager ||
                       (device.runtime == Runtime::kCompiled && node->Is<op::Softmax>());
    if (stays && IsWrittenByHand(*node)) {
      ASSIGN_OR_RETURN(fetches.emplace_back(), graph.Add("kept", op::Output{}, {node->output()}));
    }
  }
  ASSIGN_OR_RETURN(std::vector<Decision> decisions, RunPipeline(graph, pipeline));
  for (Node* fetch : fetches) graph.RemoveIfUnused(fetch);
  return decisions;
}

}  // namespace grapnel
