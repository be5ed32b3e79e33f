#include "library/calls.h"
#include "library/handles.h"
#include "reports/diff/forms.h"
#include "reports/page/html.h"

namespace grapnel::library {

extern "C" grapnel_error* grapnel_diff(const grapnel_estimator* estimator,
                                       const grapnel_model* before, const grapnel_model* after,
                                       const grapnel_tensor* feeds, size_t feed_count,
                                       const double* max_slowdown, char** report) {
  return Guard({estimator, before, after, report}, [&] {
    std::optional<double> limit;
    if (max_slowdown != nullptr) RETURN_IF_ERROR(CheckMaxSlowdown(limit.emplace(*max_slowdown)));
    Notes notes = estimator->notes;
    const auto price = [&](const grapnel_model& model,
                           const char* role) -> absl::StatusOr<ComparedModel> {
      ASSIGN_OR_RETURN(Model fed, Within(model.Fed(feeds, feed_count), role));
      for (const std::string& note : model.notes) notes.push_back(absl::StrCat(role, ": ", note));
      return PriceToCompare(role, std::move(fed), estimator->device, estimator->execution, notes);
    };
    ASSIGN_OR_RETURN(ComparedModel was, price(*before, "before"));
    ASSIGN_OR_RETURN(ComparedModel is, price(*after, "after"));
    const ModelDifference difference = DifferenceOf(was, is, limit, notes);
    GiveReport(report, notes, [&] {
      Json json = DifferenceJson(difference);
      was.title = before->model().page_title, is.title = after->model().page_title;
      if (!is.title.empty()) json["page"] = std::string(DifferenceHtml(difference, notes));
      return json;
    });
    return absl::OkStatus();
  });
}

}  // namespace grapnel::library
