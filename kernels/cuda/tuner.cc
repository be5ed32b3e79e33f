#include "kernels/cuda/tuner.h"

#include <algorithm>

#include "base/enum_names.h"
#include "base/status.h"
#include "base/text.h"
#include "graph/attributes.h"
#include "kernels/cuda/trial.h"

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
                    BytesOf(slot.element) < SizeOf(type.dtype) ? ":narrow" : "");
  };
  for (int i = 0; i < task.in.size(); ++i) append(task.in[i].type, task.In(i));
  text += " ->";
  for (int i = 0; i < task.out.size(); ++i) append(task.out[i], task.Out(i));
  return text;
}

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
  Recipe direct;
  WriteDirect(task, direct);
  RETURN_IF_ERROR(direct.status());
  const AutotuneCache::Key key = {gpu_.card(), gpu_.libraries(), Describe(task)};
  if (!picks_.contains(key)) {
    const std::vector<Route> routes =
        Holds<op::MatMul>(task.op) ? MatMulRoutes(task) : ConvolutionRoutes(task);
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
    route.write(task, engine, recipe);
    recipe.engine = absl::StrCat(route.name, " ", engine.name);
  } else {
    WriteDirect(task, recipe);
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
  const std::vector<Engine> engines =
      gpu_.Engines(route->call, {choice->engine, choice->plan}).engines;
  if (engines.empty()) return std::nullopt;
  return Pick{std::pair(*route, engines[0])};
}

absl::StatusOr<Tuner::Pick> Tuner::Tune(const AutotuneCache::Key& key, const Task& task,
                                        const std::vector<Route>& routes) {
  ASSIGN_OR_RETURN(Trial trial, Trial::Create(gpu_, task));
  Recipe direct;
  WriteDirect(trial.task(), direct);
  AutotuneCache::Choice best;
  ASSIGN_OR_RETURN(best.time_us, trial.Measure(direct, INFINITY));
  Pick pick;
  bool tried_all = true, any_works = false;
  for (const Route& route : routes) {
    const auto reject = [&](const auto&... why) {
      best.rejections.push_back(absl::StrCat(route.name, why...));
    };
    const EngineList offered = gpu_.Engines(route.call, {});
    for (const std::string& failure : offered.failures) reject(": ", failure);
    if (offered.engines.empty() && offered.failures.empty()) reject(": none is offered");
    for (const Engine& engine : offered.engines) {
      Recipe recipe;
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
