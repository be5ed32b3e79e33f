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

ShapedSessions::ShapedSessions(Model model, ExecutionOptions options, HostServices host,
                               bool grows_caches)
    : model_(std::move(model)),
      options_(std::move(options)),
      host_(std::move(host)),
      most_at_once_(MostRunsAtOnce(model_, options_.session)),
      decoding_(grows_caches),
      open_plans_(model_, options_) {}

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
      new ShapedSessions(std::move(model), std::move(options), host, /*grows_caches=*/false));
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

std::shared_ptr<ShapedSessions> ShapedSessions::WithGrowingCaches(const std::string& name,
                                                                  Graph graph) {
  const std::scoped_lock lock(mutex_);
  std::shared_ptr<ShapedSessions>& variant = variants_[name];
  HostServices host = host_;
  host.keeps_caches = true;
  if (variant == nullptr)
    variant.reset(new ShapedSessions({.graph = std::move(graph), .extensions = model_.extensions},
                                     options_, std::move(host), /*grows_caches=*/true));
  return variant;
}

absl::Status ShapedSessions::With(const ShapeMap& shapes, const TensorMap& feeds, Use use) {
  return Lend([&] { return Take(shapes, feeds); }, use);
}

std::optional<absl::Status> ShapedSessions::WithResized(
    const std::shared_ptr<const OpenShapes>& open, const ShapeMap& shapes, Use use) {
  const std::optional<OpenPlan> plan = open_plans_.With(open.get());
  if (!plan) return std::nullopt;
  bool is_taken = false;
  absl::Status status = Lend([&] { return TakeResized(*plan, shapes); },
                             [&](Session& session) { return is_taken = true, use(session); });
  return is_taken ? std::optional(std::move(status)) : std::nullopt;
}

absl::Status ShapedSessions::Lend(absl::FunctionRef<absl::StatusOr<KeptSession>()> take, Use use) {
  size_t most_lent = 0;
  {
    std::unique_lock lock(mutex_);
    returned_.wait(lock, [&] { return lent_ < most_at_once_; });
    most_lent = most_lent_ = std::max(most_lent_, ++lent_);
  }
  const LentAllocator allocator(host_.allocator);
  absl::StatusOr<KeptSession> kept;
  const absl::Cleanup give_back = [&] {
    if (kept.ok()) idle_.Keep(*std::move(kept), most_lent);
    const std::scoped_lock lock(mutex_);
    --lent_;
    returned_.notify_one();
  };
  kept = take();
  return kept.ok() ? use(*kept->session) : kept.status();
}

absl::StatusOr<KeptSession> ShapedSessions::Take(const ShapeMap& shapes, const TensorMap& feeds) {
  graph();  // Every plan is made from the packed weights.
  const std::optional<ShapeMap> step =
      host_.keeps_caches && MayLeaveSizesOpen() ? decoding_.WithOpenLength(shapes) : std::nullopt;
  std::unique_ptr<ResizableSession> made;
  const auto start =
      host_.log ? std::chrono::steady_clock::now() : std::chrono::steady_clock::time_point();
  if (const std::optional<OpenPlan> plan = open_plans_.For(shapes, made);
      plan && (plan->is_as_fast || step)) {
    if (made != nullptr && made->open_shapes() == plan->shapes) {
      if (host_.log)
        host_.log(DescribePlan(plan->shapes->with_symbols(), *made,
                               std::chrono::steady_clock::now() - start));
      idle_.Keep({.session = std::move(made), .open = plan->shapes.get()}, SIZE_MAX);
    }
    // A plan of their own says best what is wrong with these sizes.
    if (absl::StatusOr<KeptSession> resized = TakeResized(*plan, shapes); resized.ok())
      return resized;
  }
  if (step && feeds.size() == shapes.size()) {
    absl::StatusOr<KeptSession> interpreted =
        TakeOrCompile(*step, feeds, /*most_elements=*/-1, /*must_be_static=*/false);
    if (interpreted.ok()) return interpreted;
  }
  return TakeOwnPlan(shapes, feeds);
}

absl::StatusOr<KeptSession> ShapedSessions::TakeResized(const OpenPlan& plan,
                                                        const ShapeMap& shapes) {
  std::optional<KeptSession> kept =
      idle_.Take([&](const KeptSession& idle) { return idle.open == plan.shapes.get(); });
  if (!kept) {
    ASSIGN_OR_RETURN(std::unique_ptr<Session> session,
                     ResizableSession::Create(plan.graph, plan.shapes, options_.session));
    kept = {.session = std::move(session), .open = plan.shapes.get()};
  }
  absl::Status resized = static_cast<ResizableSession&>(*kept->session).Resize(shapes);
  if (resized.ok()) return *std::move(kept);
  idle_.Keep(*std::move(kept), SIZE_MAX);
  return resized;
}

absl::StatusOr<KeptSession> ShapedSessions::TakeOwnPlan(const ShapeMap& shapes,
                                                        const TensorMap& feeds) {
  // Most models compile from shapes alone, and others from their flags and sizes. The rest find
  // their sizes as they run, except on a GPU, where they are compiled for each feed's data.
  const bool on_card = options_.session.backend == BackendKind::kCuda;
  absl::StatusOr<KeptSession> session;
  for (const int64_t elements :
       {int64_t{0}, int64_t{1}, int64_t{kMaxTrackedElements}, kMaxElements}) {
    if (elements < deciding_elements_) continue;
    if (is_dynamic_ || (elements == kMaxElements && !on_card)) {
      session = TakeOrCompile(shapes, feeds, deciding_elements_, /*must_be_static=*/false);
      // An op without a kernel may lie in a branch that the flags rule out.
      if (session.ok() && feeds.size() == shapes.size()) is_dynamic_ = true;
      if (!absl::IsUnimplemented(session.status())) break;
      if (elements < kMaxElements) continue;
    }
    session = TakeOrCompile(shapes, feeds, elements, /*must_be_static=*/elements < kMaxElements);
    if (session.ok()) deciding_elements_ = elements;
    if (!absl::IsUnimplemented(session.status())) break;
  }
  return session;
}

absl::Status ShapedSessions::CheckIsFed(const ShapeMap& shapes) const {
  const std::vector<Node*> inputs = model_.graph.NodesOf<op::Input>();
  RETURN_IF_ERROR(CheckLossIsChosen(inputs, shapes));
  for (const Node* input : inputs) {
    const std::string& name = input->As<op::Input>()->tensor;
    if (input->used() && input->inputs().empty() && !shapes.contains(name))
      return Invalid("input ", Quoted(name), " is not fed");
  }
  return absl::OkStatus();
}

absl::StatusOr<KeptSession> ShapedSessions::TakeOrCompile(const ShapeMap& shapes,
                                                          const TensorMap& feeds,
                                                          int64_t most_elements,
                                                          bool must_be_static) {
  std::string deciding;
  for (const auto& [name, feed] : feeds) {
    if (feed.elements() <= most_elements)
      absl::StrAppend(&deciding, Quoted(name), "=", feed.bytes().view);
  }
  std::optional<KeptSession> kept = idle_.Take([&](const KeptSession& idle) {
    return idle.open == nullptr && idle.values == deciding && idle.shapes == shapes;
  });
  if (kept) return *std::move(kept);

  RETURN_IF_ERROR(CheckIsFed(shapes));
  TensorMap values;
  for (const auto& [name, feed] : feeds) {
    if (feed.elements() > most_elements) continue;
    // The session outlives the caller's memory.
    const absl::Cord copy(feed.bytes().view);
    ASSIGN_OR_RETURN(values[name],
                     Tensor::Share(feed.dtype(), feed.dims(), SharedBytes::FromCord(copy)));
  }
  const bool has_open_sizes =
      !std::ranges::all_of(shapes, [](const auto& fed) { return fed.second.is_static(); });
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
  if (!has_open_sizes) open_plans_.AddOwnPlan(shapes, *session);
  const int64_t graph_bytes = BytesBeyond(session->graph(), model_.graph);
  return KeptSession{std::move(session), nullptr, shapes, std::move(deciding), graph_bytes};
}

}  // namespace grapnel
