#include "reports/diff/forms.h"

#include <algorithm>
#include <cmath>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_format.h"
#include "base/enum_names.h"
#include "reports/names.h"
#include "reports/prices/cost.h"

namespace grapnel {
namespace {

using TextRows = std::vector<std::vector<std::string>>;

Json AmountsJson(const StepAmounts& amounts) {
  return {{"time_us", amounts.time_us},
          {"macs", amounts.work.macs},
          {"flops", amounts.work.flops},
          {"bytes", amounts.work.bytes},
          {"weight_bytes", amounts.memory.weight_bytes},
          {"result_bytes", amounts.memory.result_bytes}};
}

Json ComparedStepJson(const ComparedStep* step) {
  if (step == nullptr) return {};
  Json json = {{"name", step->name},
               {"steps", step->keys.label},
               {"kernel", step->kernel},
               {"operands", step->operands},
               {"result", step->keys.result}};
  json.update(AmountsJson(step->amounts));
  return json;
}

Json ComparedModelJson(const ComparedModel& model) {
  Json json = CostJson(model.priced.cost, {}, model.priced.device);
  json.erase("nodes");
  return json;
}

template <typename Number>
std::string SignedChange(Number was, Number is, std::string (*format)(Number)) {
  return was == is ? "" : is > was ? "+" + format(is - was) : "-" + format(was - is);
}

std::string RelativeChange(double was, double is) {
  if (was == is) return "same";
  return was > 0 ? absl::StrFormat("%+.1f%%", 100 * (is / was - 1)) : "new";
}

// Each has a title, the two amounts, and the change.
TextRows TotalsOf(const ModelDifference& difference) {
  const GraphCost &was = difference.before.priced.cost, &is = difference.after.priced.cost;
  const auto time = [](const GraphCost& cost) {
    return Microseconds(cost.time_us) + (cost.FirstUnknown() != nullptr ? " or more" : "");
  };
  TextRows rows = {{"time", time(was), time(is), RelativeChange(was.time_us, is.time_us)}};
  const auto add = [&](const char* title, int64_t before, int64_t after, auto format) {
    rows.push_back({title, format(before), format(after),
                    RelativeChange(static_cast<double>(before), static_cast<double>(after))});
  };
  add("peak memory", was.peak_bytes(), is.peak_bytes(), Bytes);
  add("weights", was.weight_bytes, is.weight_bytes, Bytes);
  add("activations", was.activation_bytes, is.activation_bytes, Bytes);
  add("workspace", was.workspace_bytes, is.workspace_bytes, Bytes);
  add("MACs", was.work.macs, is.work.macs, Count);
  add("flops", was.work.flops, is.work.flops, Count);
  add("traffic", was.work.bytes, is.work.bytes, Bytes);
  add("steps", std::ssize(difference.before.steps), std::ssize(difference.after.steps), Count);
  return rows;
}

// One row of a table of changes.
struct ChangeRow {
  StepAmounts before, after;
  int64_t count = 0;
  std::vector<std::string> cells;  // What follows the amounts. The last is a name.

  double change_us() const { return after.time_us - before.time_us; }
};

std::string PairForm(const StepDifference& step) {
  std::string form;
  for (const ComparedStep* side : {step.before, step.after})
    absl::StrAppend(&form, side != nullptr ? side->keys.form + side->kernel : "", "|");
  return form;
}

// The steps that differ. `rest` gets the others.
std::vector<ChangeRow> ChangedSteps(const ModelDifference& difference, bool folds,
                                    ChangeRow& rest) {
  std::vector<ChangeRow> rows;
  absl::flat_hash_map<std::string, size_t> row_of_form;
  for (const StepDifference& step : difference.steps) {
    ChangeRow* row = &rest;
    if (step.change != StepChange::kSame) {
      const size_t at =
          folds ? row_of_form.try_emplace(PairForm(step), rows.size()).first->second : rows.size();
      if (at == rows.size()) {
        rows.push_back({.cells = {"", std::string(NameOf(step.change)), step.latest().keys.label,
                                  step.Description(), step.latest().name}});
      }
      row = &rows[at];
    }
    if (step.before != nullptr) row->before += step.before->amounts;
    if (step.after != nullptr) row->after += step.after->amounts;
    ++row->count;
  }
  for (ChangeRow& row : rows) row.cells[0] = absl::StrCat(row.count);
  return rows;
}

// What is past the limit joins `rest`, so that the rows add up to the whole.
std::string ChangeTable(std::vector<ChangeRow> changes, ChangeRow rest,
                        const std::vector<std::string>& titles, std::string_view alignment,
                        size_t limit) {
  std::ranges::stable_sort(changes, std::greater(),
                           [](const ChangeRow& row) { return std::abs(row.change_us()); });
  TextRows rows = {{"time", "before", "after", "MACs", "weights", "results"}};
  rows[0].insert(rows[0].end(), titles.begin(), titles.end());
  const auto add_row = [&](const ChangeRow& row) {
    const auto time = [](const StepAmounts& side) {
      return side.steps > 0 ? Microseconds(side.time_us) : "";
    };
    const bool is_level = std::abs(row.change_us()) < 0.005;
    rows.push_back(
        {is_level ? "" : SignedChange(row.before.time_us, row.after.time_us, Microseconds),
         time(row.before), time(row.after),
         SignedChange(row.before.work.macs, row.after.work.macs, Count),
         SignedChange(row.before.memory.weight_bytes, row.after.memory.weight_bytes, Bytes),
         SignedChange(row.before.memory.result_bytes, row.after.memory.result_bytes, Bytes)});
    rows.back().insert(rows.back().end(), row.cells.begin(), row.cells.end());
  };
  int64_t unlisted = 0;
  for (const ChangeRow& row : changes) {
    if (limit == 0 || rows.size() <= limit) {
      add_row(row);
    } else {
      rest.before += row.before, rest.after += row.after, unlisted += row.count;
    }
  }
  if (limit > 0) ShortenColumn(rows, rows[0].size() - 1);
  rest.cells.resize(titles.size());
  rest.cells.back() =
      absl::StrCat(unlisted > 0 ? absl::StrCat(unlisted, " more (--rows 0 lists all), and ") : "",
                   rest.count, " unchanged");
  if (rest.count + unlisted > 0) add_row(rest);
  return "\n" + Table(absl::StrCat("rrrrrr", alignment), rows);
}

std::string ScopeTable(const ModelDifference& difference, size_t limit) {
  std::vector<ChangeRow> rows;
  ChangeRow rest;
  for (const ScopeDifference& scope : difference.scopes) {
    ChangeRow& row = scope.has_changed ? rows.emplace_back(ChangeRow{.cells = {scope.name}}) : rest;
    row.before += scope.before, row.after += scope.after, ++row.count;
  }
  return ChangeTable(std::move(rows), rest, {"scope"}, "l", limit);
}

// Many files have no scopes, or one for each step, which would only repeat the table of steps.
bool HasUsefulScopes(const ModelDifference& difference) {
  const size_t scoped = std::ranges::count_if(
      difference.steps, [](const StepDifference& step) { return !step.latest().scopes.empty(); });
  return difference.scopes.size() > 1 && 2 * difference.scopes.size() <= scoped;
}

Json ChangeJson(const StepAmounts& before, const StepAmounts& after) {
  return {{"before_us", before.time_us},
          {"after_us", after.time_us},
          {"change_us", after.time_us - before.time_us},
          {"macs", after.work.macs - before.work.macs},
          {"weight_bytes", after.memory.weight_bytes - before.memory.weight_bytes},
          {"result_bytes", after.memory.result_bytes - before.memory.result_bytes}};
}

}  // namespace

Json DifferenceJson(const ModelDifference& difference) {
  Json scopes = Json::array(), steps = Json::array();
  for (const ScopeDifference& scope : difference.scopes) {
    scopes.push_back({{"name", scope.name},
                      {"changed", scope.has_changed},
                      {"before", AmountsJson(scope.before)},
                      {"after", AmountsJson(scope.after)}});
  }
  for (const StepDifference& step : difference.steps) {
    steps.push_back({{"change", NameOf(step.change)},
                     {"before", ComparedStepJson(step.before)},
                     {"after", ComparedStepJson(step.after)}});
  }
  return {{"before", ComparedModelJson(difference.before)},
          {"after", ComparedModelJson(difference.after)},
          {"slowdown", difference.slowdown()},
          {"max_slowdown", OrNull(difference.max_slowdown)},
          {"passed", difference.failure.empty()},
          {"reason", difference.failure},
          {"scopes", std::move(scopes)},
          {"nodes", std::move(steps)}};
}

std::string DifferenceText(const ModelDifference& difference, size_t limit) {
  TextRows totals = TotalsOf(difference);
  const std::vector<std::string> titles =
      ShortenedApart({difference.before.title, difference.after.title});
  totals.insert(totals.begin(), {"", titles[0], titles[1], "change"});
  std::string text = Table("lrrr", totals);
  ChangeRow unchanged;
  std::vector<ChangeRow> steps = ChangedSteps(difference, /*folds=*/limit > 0, unchanged);
  if (steps.empty()) {
    text += "\nboth run the same steps\n";
  } else {
    if (HasUsefulScopes(difference)) text += ScopeTable(difference, limit);
    text += ChangeTable(std::move(steps), unchanged, {"steps", "", "op", "what", "node"}, "rllll",
                        limit);
  }
  return text + "\n" + PricedOn(difference.after.priced.device) + "\n";
}

Json DifferencePageJson(const ModelDifference& difference) {
  std::vector<std::string> names;
  names.reserve(difference.steps.size());
  for (const StepDifference& step : difference.steps) names.push_back(step.latest().name);
  names = ShortenedApart(names);
  Json scopes = Json::array(), steps = Json::array(), figures = Json::array();
  absl::flat_hash_map<std::string, size_t> forms;
  for (const StepDifference& step : difference.steps) {
    Json row = ChangeJson(step.before != nullptr ? step.before->amounts : StepAmounts(),
                          step.after != nullptr ? step.after->amounts : StepAmounts());
    row.update({{"name", step.latest().name},
                {"short_name", names[steps.size()]},
                {"change", NameOf(step.change)},
                {"steps", step.latest().keys.label},
                {"what", step.Description()},
                {"form", forms.try_emplace(PairForm(step), forms.size()).first->second}});
    steps.push_back(std::move(row));
  }
  const bool lists_scopes = HasUsefulScopes(difference);
  for (const ScopeDifference& scope : difference.scopes) {
    if (!scope.has_changed || !lists_scopes) continue;
    scopes.push_back(ChangeJson(scope.before, scope.after));
    scopes.back()["name"] = scope.name;
  }
  const TextRows totals = TotalsOf(difference);
  for (const std::vector<std::string>& row : totals) {
    if (row[0] == "time" || row[0] == "peak memory" || row[0] == "MACs")
      figures.push_back(Json::array({absl::StrCat(row[0], ", ", row[1], " to ", row[2]), row[3]}));
  }
  if (difference.max_slowdown) {
    figures.push_back(Json::array({"the limit of " + Percent(*difference.max_slowdown),
                                   difference.failure.empty() ? "within" : "fails"}));
  }
  return {{"model", absl::StrCat(difference.before.title, " ", difference.after.title)},
          {"device", PricedOn(difference.after.priced.device)},
          {"figures", std::move(figures)},
          {"totals", totals},
          {"scopes", std::move(scopes)},
          {"steps", std::move(steps)}};
}

}  // namespace grapnel
