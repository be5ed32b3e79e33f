#include "optimizers/pipeline.h"

#include "base/suggestions.h"
#include "base/text.h"
#include "graph/step.h"
#include "optimizers/passes.h"

namespace grapnel {
namespace {

constexpr Pass kPrune{"prune",
                      "drops nodes that no output needs, and control edges that order nothing",
                      passes::Prune};
constexpr Pass kUnfuse{"unfuse", "expands fused ops in the input, so that they are priced afresh",
                       passes::Unfuse};
constexpr Pass kBranches{"branches", "drops the branches that a constant flag rules out",
                         passes::DropDeadBranches};
constexpr Pass kFlowConstants{"flow_constants",
                              "lets passes see the constants in loops and branches of switches",
                              passes::FreeFlowConstants};
constexpr Pass kBodies{"bodies", "optimizes the bodies of functional loops and branches",
                       passes::OptimizeBodies};
constexpr Pass kRecurrence{"recurrence",
                           "turns a loop that is an LSTM, a GRU or an RNN into one op",
                           passes::RaiseRecurrence};
constexpr Pass kIdentities{"identities",
                           "removes identities, and reshapes and slices that change nothing",
                           passes::RemoveIdentities};
constexpr Pass kFoldConstants{"fold_constants",
                              "computes constants and shape arithmetic ahead of time",
                              passes::FoldConstants};
constexpr Pass kArithmetic{"arithmetic", "drops neutral operands, and finds Relus in their parts",
                           passes::SimplifyArithmetic};
constexpr Pass kGatedActivations{"gated_activations",
                                 "finds swish, hard-swish and GELU in their parts",
                                 passes::FindGatedActivations};
constexpr Pass kNearMisses{"near_misses",
                           "says why a gated activation was not found, for --explain",
                           passes::ExplainGatedActivations};
constexpr Pass kDuplicates{"cse", "merges common subexpressions", passes::MergeDuplicates};
constexpr Pass kChannelsLast{"channels_last",
                             "moves channels-first stretches to our kernels' layout",
                             passes::UseChannelsLast};
constexpr Pass kTransposes{"transposes",
                           "joins chains of reshapes and transposes, and moves them past splits",
                           passes::SimplifyTransposes};
// This part follows the fusions that read through a transpose, which look for it as one.
constexpr Pass kIdleTransposes{kTransposes.name, "", passes::ReshapeIdleTransposes};
constexpr Pass kReshapedProducts{
    "reshaped_products", "moves a reshape before a matmul, so that what follows can join that",
    passes::HoistReshapesOverProducts};
constexpr Pass kCutProducts{"cut_products",
                            "cuts a product's weights where only parts of its result are read",
                            passes::CutProducts};
constexpr Pass kLinearBranches{"linear_branches",
                               "adds up the filters of convolutions whose results are added",
                               passes::JoinLinearBranches};
constexpr Pass kPrecompute{"precompute",
                           "computes once what no feed affects, even where that takes more memory",
                           passes::Precompute};
constexpr Pass kDilation{"dilation",
                         "turns SpaceToBatch and BatchToSpace into a dilated convolution",
                         passes::RecoverDilation};
constexpr Pass kPad{"pad", "merges zero padding into the convolution or pool that reads it",
                    passes::MergePads};
constexpr Pass kFoldBatchNorm{"fold_batch_norm", "folds constant scales and shifts into weights",
                              passes::FoldBatchNorm};
constexpr Pass kDenseBlocks{
    "dense_blocks", "grows a stack of features in place, and readies its batch norms to be fused",
    passes::PrepareDenseBlocks};
constexpr Pass kFuseEpilogues{"fuse_epilogues", "fuses activation(a * core + b * side + bias)",
                              passes::FuseEpilogues};
constexpr Pass kFuseGradients{
    "fuse_gradients", "fuses Relu and bias gradients into their neighbours", passes::FuseGradients};
constexpr Pass kFuseMoments{"fuse_moments",
                            "takes batch norm's statistics in the convolution before it",
                            passes::FuseMoments};
constexpr Pass kSwapPools{"swap_pools", "swaps an average pool with a pointwise convolution",
                          passes::SwapPools};
constexpr Pass kStrides{"strides", "moves a stride up to the ops whose pixels it skips",
                        passes::HoistStrides};
constexpr Pass kSplitReductions{"split_reductions",
                                "reduces over one run of neighbouring axes at a time",
                                passes::SplitReductions};
constexpr Pass kFuseRegions{"fuse_regions",
                            "forms depth-first blocks, prologues and elementwise chains",
                            passes::FuseRegions};
constexpr Pass kFuseNorms{"fuse_norms", "forms LayerNorm and RMSNorm from their parts",
                          passes::FuseNorms};
constexpr Pass kFuseAttention{
    "fuse_attention", "forms attention from its products, mask and softmax", passes::FuseAttention};
constexpr Pass kFuseRotary{"fuse_rotary", "forms rotary embeddings from their parts",
                           passes::FuseRotary};
constexpr Pass kSiblings{"siblings", "joins matmuls or convolutions that read one tensor",
                         passes::MergeSiblings};
constexpr Pass kHalves{"halves", "keeps a 16-bit model's activations in f32 when it runs on a CPU",
                       passes::WidenHalves};
constexpr Pass kSpellOutWidening{"half_casts",
                                 "puts casts around each 16-bit op that a CPU computes in f32",
                                 passes::SpellOutWidening};
constexpr Pass kStoreBf16{"store_bf16", "stores in bf16 what only products in bf16 read",
                          passes::StoreInBf16};
constexpr Pass kQuantized{
    "quantized",
    "runs products of quantized tensors in integers, and keeps quantized weights narrow",
    passes::FuseQuantizedProducts};
constexpr Pass kQuantizedAttention{"quantized_attention",
                                   "forms attention from its ops and the roundings between them",
                                   passes::FuseQuantizedAttention};
constexpr Pass kMoveConversions{
    "move_conversions",
    "moves quantizing past the ops that only move data, so that conversions cancel",
    passes::MoveConversions};
constexpr Pass kChannelScales{"channel_scales",
                              "spells an activation's scale for each channel as a step of its own",
                              passes::SeparateChannelScales};
constexpr Pass kIntegerSums{"integer_sums",
                            "respells ONNX's integer products as products of quantized tensors",
                            passes::NarrowIntegerSums};
constexpr Pass kWidenConstants{"dequantize_constants",
                               "widens the quantized constants that no kernel reads narrow",
                               passes::DequantizeConstants};
constexpr Pass kLower{"lower", "spells everything in standard ops", passes::LowerToStandard};

constexpr Pass kAnchor{"anchor", "puts constants into the loops that read them",
                       passes::AnchorConstants};

// Each walk carries a change all the way downstream, so few rounds are ever needed.
constexpr int kMaxCleanupRounds = 8;

SizeHints HintsFor(const Graph& graph, const ShapeMap& shapes) {
  if (shapes.empty()) return {};
  Graph sized = graph.Clone();
  return PinShapes(sized, shapes).ok() ? SizeHints(graph, sized) : SizeHints();
}

class Pipeline {
 public:
  Pipeline(Graph& graph, const PipelineOptions& options)
      : graph_(graph),
        options_(options),
        estimator_(ForChoosing(options.device), Estimator::kAssume,
                   HintsFor(graph, options.expected_shapes)) {}

  absl::Status Run(const std::vector<Pass>& passes) {
    for (const Pass& pass : passes) {
      if (!options_.disabled.contains(pass.name))
        RETURN_IF_ERROR(Within(RunOne(pass.name, pass.run), "pass ", pass.name));
    }
    return absl::OkStatus();
  }

  absl::Status RunHostPasses() {
    if (!options_.host.passes.empty()) RETURN_IF_ERROR(CleanUp());
    for (const HostRules::Pass& pass : options_.host.passes) {
      const auto run = [&](Rewriter&) {
        RETURN_IF_ERROR(pass.run(graph_, options_.host.ops));
        graph_.Prune();
        return absl::OkStatus();
      };
      RETURN_IF_ERROR(Within(RunOne(pass.name, run), "pass ", Printable(pass.name)));
    }
    return absl::OkStatus();
  }

  absl::Status Fuse() {
    const bool awaits_sizes = options_.stage == Stage::kBeforeSizes;
    // A host's passes are promised plain ops, at the sizes that they will run at.
    if (awaits_sizes && !options_.host.passes.empty()) return absl::OkStatus();
    RETURN_IF_ERROR(RunHostPasses());
    // These come first, since an epilogue would take their scales and masks.
    if (options_.host.takes_regions)
      RETURN_IF_ERROR(Run(
          {kTransposes, kDenseBlocks, kFuseNorms, kFuseAttention, kFuseRotary, kIdleTransposes}));
    // A file would grow by it, and after the sizes a session would do it again for each.
    if (options_.is_about_to_run && options_.stage != Stage::kAfterSizes)
      RETURN_IF_ERROR(Run({kPrecompute}));
    RETURN_IF_ERROR(Run({kReshapedProducts, kFuseEpilogues}));
    if (IsQuantized()) {
      RETURN_IF_ERROR(CleanUp());
      if (options_.host.takes_regions) RETURN_IF_ERROR(Run({kQuantized}));
      RETURN_IF_ERROR(Run({kWidenConstants}));
      if (options_.host.takes_regions) RETURN_IF_ERROR(Run({kQuantizedAttention}));
    }
    if (!awaits_sizes) RETURN_IF_ERROR(Run({kFuseGradients}));
    RETURN_IF_ERROR(CleanUp());
    // Once a session has sizes, they share its packed weights. New ones, cut or joined, would undo
    // that.
    const bool may_change_weights = options_.stage != Stage::kAfterSizes;
    if (may_change_weights) RETURN_IF_ERROR(Run({kCutProducts}));
    RETURN_IF_ERROR(CleanUp());
    if (awaits_sizes) return absl::OkStatus();
    // These price kernels that need constant biases, so they follow the folding.
    RETURN_IF_ERROR(Run({kSwapPools, kStrides}));
    if (!options_.host.takes_regions) return absl::OkStatus();
    RETURN_IF_ERROR(Run({kSplitReductions, kFuseRegions}));
    if (options_.is_about_to_run) RETURN_IF_ERROR(Run({kFuseMoments}));
    if (!may_change_weights) return absl::OkStatus();
    const int64_t revision = graph_.revision();
    RETURN_IF_ERROR(Run({kSiblings}));
    return graph_.revision() == revision ? absl::OkStatus() : Run({kFoldConstants});
  }

  bool IsQuantized() const {
    return std::ranges::any_of(graph_.nodes(), [](const Node* node) {
      return node->Is<op::Dequantize>() || passes::WidensWeights(*node);
    });
  }

  absl::Status CleanUp() {
    for (int round = 0; round < kMaxCleanupRounds && graph_.revision() != clean_revision_;
         ++round) {
      clean_revision_ = graph_.revision();
      RETURN_IF_ERROR(Run(
          {kBranches, kIdentities, kFoldConstants, kArithmetic, kGatedActivations, kDuplicates}));
    }
    return absl::OkStatus();
  }

  std::vector<Decision> decisions;

 private:
  absl::Status RunOne(std::string_view name, const std::function<absl::Status(Rewriter&)>& run) {
    const int64_t revision = graph_.revision();
    Rewriter rewriter(graph_, options_.target, options_.host, estimator_, name, decisions, walk_);
    rewriter.choices = options_.choices;
    rewriter.awaits_sizes = options_.stage == Stage::kBeforeSizes;
    rewriter.awaits_gradients = options_.stage == Stage::kBeforeGradients;
    rewriter.optimize_body = [&](Graph& body, bool is_written_back) -> absl::Status {
      PipelineOptions inner{Target::kStandard, options_.device, options_.disabled};
      if (!is_written_back) inner.target = options_.target, inner.host = options_.host;
      inner.host.passes.clear();
      ASSIGN_OR_RETURN(const std::vector<Decision> made, RunPipeline(body, inner));
      decisions.insert(decisions.end(), made.begin(), made.end());
      return absl::OkStatus();
    };
    RETURN_IF_ERROR(run(rewriter));
    if (graph_.revision() == revision) return absl::OkStatus();
    // A rewrite may leave helpers that nothing reads, and they would count as readers.
    if (!options_.disabled.contains(kPrune.name)) graph_.Prune();
    RETURN_IF_ERROR(rewriter.RefreshFacts());
    return options_.after_change ? options_.after_change(graph_, name) : absl::OkStatus();
  }

  Graph& graph_;
  const PipelineOptions& options_;
  Estimator estimator_;
  Walk walk_;
  int64_t clean_revision_ = -1;
};

}  // namespace

const std::vector<Pass>& OptionalPasses() {
  static const auto* const passes = new std::vector{kPrune,
                                                    kUnfuse,
                                                    kBranches,
                                                    kIdentities,
                                                    kFoldConstants,
                                                    kArithmetic,
                                                    kGatedActivations,
                                                    kDuplicates,
                                                    kHalves,
                                                    kFlowConstants,
                                                    kIntegerSums,
                                                    kChannelScales,
                                                    kRecurrence,
                                                    kBodies,
                                                    kChannelsLast,
                                                    kTransposes,
                                                    kReshapedProducts,
                                                    kLinearBranches,
                                                    kPrecompute,
                                                    kNearMisses,
                                                    kDilation,
                                                    kPad,
                                                    kMoveConversions,
                                                    kFoldBatchNorm,
                                                    kDenseBlocks,
                                                    kFuseNorms,
                                                    kFuseAttention,
                                                    kFuseRotary,
                                                    kFuseEpilogues,
                                                    kQuantized,
                                                    kWidenConstants,
                                                    kQuantizedAttention,
                                                    kFuseGradients,
                                                    kCutProducts,
                                                    kSwapPools,
                                                    kStrides,
                                                    kSplitReductions,
                                                    kFuseRegions,
                                                    kFuseMoments,
                                                    kSiblings,
                                                    kSpellOutWidening,
                                                    kStoreBf16};
  return *passes;
}

absl::Status CheckPassName(const std::string& name) {
  std::vector<std::string> names;
  for (const Pass& pass : OptionalPasses()) names.emplace_back(pass.name);
  if (std::ranges::count(names, name) > 0) return absl::OkStatus();
  return Invalid("there is no pass ", Quoted(name), DidYouMean(name, names));
}

absl::StatusOr<std::vector<Decision>> RunPipeline(Graph& graph, const PipelineOptions& options) {
  const bool resumes = options.stage == Stage::kAfterSizes;
  // A copy numbers its nodes afresh, and symbols made from the old numbers could meet new ones.
  if (!resumes) RETURN_IF_ERROR(graph.Reinfer());
  if (HasFixedOrder(graph)) return std::vector<Decision>();
  Pipeline pipeline(graph, options);
  if (!resumes) RETURN_IF_ERROR(pipeline.Run({kPrune, kUnfuse}));
  RETURN_IF_ERROR(pipeline.CleanUp());
  if (options.is_about_to_run && !resumes) RETURN_IF_ERROR(pipeline.Run({kHalves}));
  RETURN_IF_ERROR(pipeline.Run({kFlowConstants}));
  RETURN_IF_ERROR(pipeline.CleanUp());
  if (options.stage == Stage::kBeforeGradients) {
    RETURN_IF_ERROR(pipeline.Run({kDilation, kPad, kFuseNorms}));
    if (options.fuses_attention) RETURN_IF_ERROR(pipeline.Run({kFuseAttention}));
    return std::move(pipeline.decisions);
  }
  if (pipeline.IsQuantized()) RETURN_IF_ERROR(pipeline.Run({kIntegerSums, kChannelScales}));
  RETURN_IF_ERROR(pipeline.Run({kRecurrence, kBodies, kChannelsLast}));
  RETURN_IF_ERROR(pipeline.CleanUp());
  RETURN_IF_ERROR(pipeline.Run({kNearMisses, kDilation, kPad}));
  // A conversion that has moved may meet another.
  for (int round = 0; round < 2 && pipeline.IsQuantized(); ++round) {
    RETURN_IF_ERROR(pipeline.Run({kMoveConversions}));
    RETURN_IF_ERROR(pipeline.CleanUp());
    // Conversions that have cancelled no longer part the steps of a channel shuffle.
    RETURN_IF_ERROR(pipeline.Run({kChannelsLast}));
    RETURN_IF_ERROR(pipeline.CleanUp());
  }
  RETURN_IF_ERROR(pipeline.Run({kReshapedProducts, kFoldBatchNorm, kLinearBranches}));
  RETURN_IF_ERROR(pipeline.Fuse());
  if (options.is_about_to_run) RETURN_IF_ERROR(pipeline.Run({kSpellOutWidening, kStoreBf16}));
  RETURN_IF_ERROR(pipeline.Run(options.extra_passes));
  if (options.target == Target::kStandard) RETURN_IF_ERROR(pipeline.Run({kLower, kFoldConstants}));
  RETURN_IF_ERROR(pipeline.Run({kAnchor}));
  return std::move(pipeline.decisions);
}

}  // namespace grapnel
