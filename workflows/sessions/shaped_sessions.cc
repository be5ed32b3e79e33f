#include "workflows/sessions/shaped_sessions.h"

#include <algorithm>
#include <chrono>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_format.h"
#include "base/status.h"
#include "base/text.h"
#include "costs/devices/hardware.h"
#include "kernels/draws.h"
#include "kernels/packed_weights.h"
#include "optimizers/pipeline.h"
#include "optimizers/specialization/open_sizes.h"
#include "workflows/training.h"

namespace grapnel {

namespace {

// More runs than there are cores for would only spin against each other. A card has one stream, and
// a host's callbacks are promised one call at a time. A host's pool shares itself out, so each
// run then adds only its caller's thread.
size_t MostRunsAtOnce(const Model& model, const SessionOptions& options) {
  const Extensions& host = model.extensions;
  if (options.backend == BackendKind::kCuda || host.backend || !host.rules.passes.empty() ||
      !host.rules.ops.empty())
    return 1;
  return std::max(AvailableThreads() / (options.pool ? 1 : options.threads), 1);
}

std::string DescribePlan(const ShapeMap& shapes, const Session& session,
                         std::chrono::duration<double, std::milli> taken) {
  std::string text = absl::StrFormat("planned %d steps in %.1f ms, holding %d bytes, for",
                                     session.steps().size(), taken.count(), session.held_bytes());
  for (const auto& [name, shape] : shapes)
    absl::StrAppend(&text, " ", Quoted(name), "=", shape.ToString());
  return text;
}

}  // namespace

ShapedSessions::ShapedSessions(Model model, ExecutionOptions options, HostServices host)
    : model_(std::move(model)),
      options_(std::move(options)),
      host_(std::move(host)),
      most_at_once_(MostRunsAtOnce(model_, options_.session)) {}

absl::StatusOr<std::unique_ptr<ShapedSessions>> ShapedSessions::Create(Model model,
                                                                       ExecutionOptions options,
                                                                       const HostServices& host) {
  const LentAllocator lent(host.allocator);
  RETURN_IF_ERROR(OpenCard(options.session));
  options.stage = Stage::kBeforeSizes;
  RETURN_IF_ERROR(
      OptimizeToRun(model.graph, options.session.device(), options, model.extensions.rules)
          .status());
  options.stage = Stage::kAfterSizes;
  options.max_bytes = model.max_bytes;
  RETURN_IF_ERROR(CheckMayRun(model.graph));
  // Each set of sizes copies the graph, and no run reads where its nodes came from.
  for (Node* node : model.graph.nodes()) {
    node->notes.replaced = {};
    for (int i = 0; i < node->output_count(); ++i) node->output(i)->aliases.clear();
  }
  options.session.host_backend = model.extensions.backend;
  options.session.packed_weights = std::make_shared<PackedWeights>();
  options.session.seeds = std::make_shared<SeedSeries>();
  return std::unique_ptr<ShapedSessions>(
      new ShapedSessions(std::move(model), std::move(options), host));
}

// This waits for the first use, by which time the caller may have let go of its model. Each matrix
// is then freed as it is packed.
const Graph& ShapedSessions::graph() const {
  std::call_once(weights_packed_, [&] {
    const LentAllocator lent(host_.allocator);
    KeepOnlyPackedWeights(model_.graph, options_.session);
  });
  return model_.graph;
}

std::shared_ptr<ShapedSessions> ShapedSessions::Variant(const std::string& name, Graph graph) {
  const std::scoped_lock lock(mutex_);
  std::shared_ptr<ShapedSessions>& variant = variants_[name];
  if (variant == nullptr)
    variant.reset(new ShapedSessions({.graph = std::move(graph), .extensions = model_.extensions},
                                     options_, host_));
  return variant;
}

absl::Status ShapedSessions::With(const ShapeMap& shapes, const TensorMap& feeds,
                                  absl::FunctionRef<absl::Status(Session&)> use) {
  {
    std::unique_lock lock(mutex_);
    returned_.wait(lock, [&] { return lent_ < most_at_once_; });
    most_lent_ = std::max(most_lent_, ++lent_);
  }
  const LentAllocator allocator(host_.allocator);
  absl::StatusOr<Bound> bound;
  const absl::Cleanup give_back = [&] {
    const std::scoped_lock lock(mutex_);
    --lent_;
    returned_.notify_one();
    if (bound.ok()) idle_.push_front(*std::move(bound));
    if (idle_.size() >= kKept + most_lent_) idle_.pop_back();
  };
  bound = Take(shapes, feeds);
  return bound.ok() ? use(*bound->session) : bound.status();
}

absl::StatusOr<ShapedSessions::Bound> ShapedSessions::Take(const ShapeMap& shapes,
                                                           const TensorMap& feeds) {
  const std::vector<Node*> inputs = graph().NodesOf<op::Input>();
  RETURN_IF_ERROR(CheckLossIsChosen(inputs, shapes));
  for (const Node* input : inputs) {
    const std::string& name = input->As<op::Input>()->tensor;
    if (input->used() && input->inputs().empty() && !shapes.contains(name))
      return Invalid("input ", Quoted(name), " is not fed");
  }
  if (!std::ranges::all_of(shapes, [](const auto& fed) { return fed.second.is_static(); }))
    return TakeOrBind(shapes, feeds, /*most_elements=*/-1, /*must_be_static=*/false);
  if (host_.keeps_caches && MayLeaveSizesOpen() && feeds.size() == shapes.size()) {
    if (const std::optional<ShapeMap> open = decoding_.WithOpenLength(shapes)) {
      absl::StatusOr<Bound> step =
          TakeOrBind(*open, feeds, /*most_elements=*/-1, /*must_be_static=*/false);
      if (step.ok()) return step;
    }
  }
  // Most models compile from shapes alone, and others from their flags and sizes. The rest find
  // their sizes as they run, except on a GPU, where they are compiled for each feed's data.
  const bool on_card = options_.session.backend == BackendKind::kCuda;
  absl::StatusOr<Bound> session;
  for (const int64_t elements : Ints{0, 1, kMaxTrackedElements, kMaxElements}) {
    if (elements < deciding_elements_) continue;
    if (is_dynamic_ || (elements == kMaxElements && !on_card)) {
      session = TakeOrBind(shapes, feeds, deciding_elements_, /*must_be_static=*/false);
      // An op without a kernel may lie in a branch that the flags rule out.
      if (session.ok() && feeds.size() == shapes.size()) is_dynamic_ = true;
      if (!absl::IsUnimplemented(session.status())) break;
      if (elements < kMaxElements) continue;
    }
    session = TakeOrBind(shapes, feeds, elements, /*must_be_static=*/elements < kMaxElements);
    if (session.ok()) deciding_elements_ = elements;
    if (!absl::IsUnimplemented(session.status())) break;
  }
  return session;
}

absl::StatusOr<ShapedSessions::Bound> ShapedSessions::TakeOrBind(const ShapeMap& shapes,
                                                                 const TensorMap& feeds,
                                                                 int64_t most_elements,
                                                                 bool must_be_static) {
  std::string key;
  TensorMap values;
  bool has_open_sizes = false;
  for (const auto& [name, shape] : shapes) {
    absl::StrAppend(&key, Quoted(name), shape.ToString());
    for (const Dim size : shape.dims()) {
      if (!size.known()) absl::StrAppend(&key, size.symbol(), ","), has_open_sizes = true;
    }
    const auto fed = feeds.find(name);
    if (fed == feeds.end() || fed->second.elements() > most_elements) continue;
    // The session outlives the caller's memory.
    const absl::Cord copy(fed->second.bytes().view);
    ASSIGN_OR_RETURN(values[name], Tensor::Share(fed->second.dtype(), fed->second.dims(),
                                                 SharedBytes::FromCord(copy)));
    absl::StrAppend(&key, "=", fed->second.bytes().view);
  }
  {
    const std::scoped_lock lock(mutex_);
    if (const auto kept = std::ranges::find(idle_, key, &Bound::key); kept != idle_.end()) {
      Bound taken = std::move(*kept);
      idle_.erase(kept);
      return taken;
    }
  }
  const auto start = std::chrono::steady_clock::now();
  std::vector<Decision> unread;
  ASSIGN_OR_RETURN(Graph graph,
                   Specialize(model_.graph, shapes, values, FlopsToFindSizes(options_.session)));
  if (must_be_static) RETURN_IF_ERROR(CheckStatic(graph));
  if (has_open_sizes) RETURN_IF_ERROR(ReadOpenSizesAtTheirSource(graph));
  ASSIGN_OR_RETURN(auto session, Compile(std::move(graph), model_.extensions, options_, unread,
                                         has_open_sizes ? ShapesOf(feeds) : ShapeMap()));
  if (host_.log)
    host_.log(DescribePlan(shapes, *session, std::chrono::steady_clock::now() - start));
  return Bound{std::move(key), std::move(session)};
}

}  // namespace grapnel
