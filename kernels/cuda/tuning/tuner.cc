#include "kernels/cuda/tuning/tuner.h"

#include <algorithm>

#include "absl/strings/str_join.h"
#include "base/enum_names.h"
#include "base/status.h"
#include "base/text.h"
#include "graph/attributes.h"
#include "kernels/cuda/tuning/trial.h"

namespace grapnel::cuda {
namespace {

// All that the choice depends on, besides the card.
std::string Describe(const Task& task) {
  const OpText op = ToText(task.op);
  std::string text =
      absl::StrCat(op.name, " ", NameOf(task.math.precision), task.math.winograd ? "" : " direct",
                   FusibleEpilogue(task) ? " fusible" : "");
  for (const auto& [name, value] : op.attributes) absl::StrAppend(&text, " ", name, "=", value);
  const auto append = [&](const Type& type, const Slot& slot) {
    absl::StrAppend(&text, slot.constant ? " #" : " ", type.ToString(),
                    BytesOf(slot.element) < SizeOf(type.dtype) ? ":narrow" : "",
                    slot.channels_first ? ":channels_first" : "");
  };
  for (int i = 0; i < task.in.size(); ++i) {
    append(task.in[i].type, task.In(i));
    if (IsProduct(task.op)) continue;
    // Axes and scales are part of the problem.
    constexpr int64_t kMostListed = 16;
    if (IsIndex(task.in[i].dtype()) && Product(task.InSizes(i)) <= kMostListed) {
      absl::StrAppend(&text, "=", absl::StrJoin(task.in[i].KnownInts().value_or(Ints()), ","));
    } else if (const std::optional<double> number = task.in[i].KnownScalar()) {
      absl::StrAppend(&text, "=", *number);
    }
  }
  text += " ->";
  for (int i = 0; i < task.out.size(); ++i) append(task.out[i], task.Out(i));
  return text;
}

Recipe OwnRecipe(const Task& task, bool allows_fast) {
  Recipe recipe;
  recipe.allows_fast = allows_fast;
  WriteOwn(task, recipe);
  return recipe;
}

// Then a library must beat ours, and need not replace it.
bool HasFastKernel(const Task& task) { return IsNorm(task.op) || HasFewRows(task); }

std::string NoEngineWorks(const std::vector<std::string>& rejections) {
  constexpr size_t kShown = 3, kLongest = 240;
  std::string text = "no library engine works";
  for (size_t i = 0; i < std::min(rejections.size(), kShown); ++i)
    absl::StrAppend(&text, "; ", Printable(rejections[i].substr(0, kLongest)));
  if (rejections.size() > kShown)
    absl::StrAppend(&text, "; and ", rejections.size() - kShown, " more");
  return text;
}

}  // namespace

absl::Status Tuner::Write(const Task& task, Recipe& recipe) {
  const auto* composite = std::get_if<op::Composite>(&task.op);
  // cuDNN would compile its attention anew for each length of a decoder's cache.
  const bool has_routes = IsProduct(task.op) || (IsAttention(task.op) && !HasFewQueries(task)) ||
                          IsNorm(task.op),
             is_integer = composite != nullptr && composite->kind == CompositeKind::kIntegerProduct;
  const absl::Status status = has_routes   ? WriteTuned(task, recipe)
                              : is_integer ? WriteSteps(task, recipe)
                                           : WriteChecked(task, recipe);
  recipe.allows_fast = false;
  return status;
}

absl::Status Tuner::WriteSteps(const Task& task, Recipe& recipe) {
  return ForEachStep(task, recipe, [&](const Task& step) { return Write(step, recipe); });
}

absl::Status Tuner::WriteChecked(const Task& task, Recipe& recipe) {
  const Recipe fast = OwnRecipe(task, /*allows_fast=*/true);
  RETURN_IF_ERROR(fast.status());
  if (fast.has_fast_kernel()) {
    const std::string problem = Describe(task);
    if (!checks_.contains(problem)) {
      ASSIGN_OR_RETURN(const std::string trouble, CheckFastKernels(task));
      checks_[problem] = trouble;
    }
    recipe.allows_fast = checks_[problem].empty();
    if (!recipe.allows_fast) recipe.trouble = checks_[problem];
  }
  WriteOwn(task, recipe);
  return absl::OkStatus();
}

absl::StatusOr<std::string> Tuner::CheckFastKernels(const Task& task) {
  ASSIGN_OR_RETURN(Trial trial, Trial::Create(gpu_, task));
  RETURN_IF_ERROR(trial.Check(OwnRecipe(trial.task(), /*allows_fast=*/false)));
  const absl::Status status = trial.Check(OwnRecipe(trial.task(), /*allows_fast=*/true));
  if (absl::IsAborted(status)) return absl::StrCat("our fast kernel fails: ", status.message());
  RETURN_IF_ERROR(status);
  return "";
}

absl::Status Tuner::WriteTuned(const Task& task, Recipe& recipe) {
  RETURN_IF_ERROR(OwnRecipe(task, /*allows_fast=*/false).status());
  const AutotuneCache::Key key = {gpu_.card(), gpu_.libraries(), Describe(task)};
  if (!picks_.contains(key)) {
    const std::vector<Route> routes = RoutesOf(task);
    std::optional<Pick> pick = Recall(key, routes);
    if (!pick) {
      ASSIGN_OR_RETURN(pick, Tune(key, task, routes));
    }
    picks_[key] = *std::move(pick);
  }
  const Pick& pick = picks_[key];
  if (!pick.trouble.empty()) recipe.trouble = pick.trouble;
  if (pick.library) {
    const auto& [route, engine] = *pick.library;
    recipe.allows_fast = true;
    route.write(task, engine, recipe);
    recipe.engine = absl::StrCat(route.name, " ", engine.name);
  } else if (IsAttention(task.op)) {
    RETURN_IF_ERROR(WriteSteps(task, recipe));
    recipe.engine = "step by step";
  } else if (HasFastKernel(task)) {
    if (IsProduct(task.op)) recipe.engine = "own kernel for few rows";
    return WriteChecked(task, recipe);
  } else {
    WriteOwn(task, recipe);
    recipe.engine = "own kernel";
  }
  return absl::OkStatus();
}

std::optional<Tuner::Pick> Tuner::Recall(const AutotuneCache::Key& key,
                                         const std::vector<Route>& routes) {
  if (routes.empty()) return Pick();
  const AutotuneCache::Choice* choice = cache_.Find(key);
  if (choice == nullptr) return std::nullopt;
  if (choice->route.empty()) return Pick();
  const auto route = std::ranges::find(routes, choice->route, &Route::name);
  if (route == routes.end()) return std::nullopt;
  const std::vector<Engine> engines = route->Engines(gpu_, {choice->engine, choice->plan}).engines;
  if (engines.empty()) return std::nullopt;
  return Pick{std::pair(*route, engines[0])};
}

absl::StatusOr<Tuner::Pick> Tuner::Tune(const AutotuneCache::Key& key, const Task& task,
                                        const std::vector<Route>& routes) {
  ASSIGN_OR_RETURN(Trial trial, Trial::Create(gpu_, task));
  AutotuneCache::Choice best;
  ASSIGN_OR_RETURN(best.time_us,
                   trial.Measure(OwnRecipe(trial.task(), /*allows_fast=*/false), INFINITY));
  Pick pick;
  bool tried_all = true, any_works = false;
  if (HasFastKernel(task)) {
    const absl::StatusOr<double> us =
        trial.Measure(OwnRecipe(trial.task(), /*allows_fast=*/true), best.time_us);
    if (!absl::IsAborted(us.status())) RETURN_IF_ERROR(us.status());
    best.time_us = us.value_or(best.time_us), any_works = us.ok();
  }
  for (const Route& route : routes) {
    const auto reject = [&](const auto&... why) {
      best.rejections.push_back(absl::StrCat(route.name, why...));
    };
    const EngineList offered = route.Engines(gpu_, {});
    for (const std::string& failure : offered.failures) reject(": ", failure);
    if (offered.engines.empty() && offered.failures.empty()) reject(": none is offered");
    for (const Engine& engine : offered.engines) {
      Recipe recipe;
      recipe.allows_fast = true;
      route.write(trial.task(), engine, recipe);
      const absl::StatusOr<double> us = recipe.status().ok()
                                            ? trial.Measure(recipe, best.time_us)
                                            : absl::AbortedError(recipe.status().message());
      if (absl::IsResourceExhausted(us.status())) tried_all = false;
      if (absl::IsAborted(us.status()) || absl::IsResourceExhausted(us.status())) {
        reject(" ", engine.name, ": ", us.status().message());
        continue;
      }
      RETURN_IF_ERROR(Within(us.status(), "trying ", route.name, " ", engine.name));
      any_works = true;
      if (*us >= best.time_us) continue;
      best.route = route.name, best.engine = engine.name, best.time_us = *us;
      pick.library.emplace(route, engine);
    }
  }
  if (!any_works) pick.trouble = NoEngineWorks(best.rejections);
  if (pick.library && pick.library->second.serialize) best.plan = pick.library->second.serialize();
  // What is best on a card that others have filled, or in an installation that may yet be
  // repaired, is not worth remembering.
  if (tried_all && any_works) cache_.Add(key, best);
  return pick;
}

}  // namespace grapnel::cuda
