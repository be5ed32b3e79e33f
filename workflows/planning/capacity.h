#ifndef GRAPNEL_WORKFLOWS_PLANNING_CAPACITY_H_
#define GRAPNEL_WORKFLOWS_PLANNING_CAPACITY_H_

#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "serving/search.h"
#include "workflows/model.h"

// A question about serving a language model, as every interface asks it.

namespace grapnel {

struct CapacityRequest {
  // Without any, those that have a price, or else every built-in card.
  std::vector<std::string> devices;
  std::optional<Precision> precision;  // Of the weights. By default they are as they are stored.
  std::string prices_path;  // Of a CSV file with a card and its cost for an hour in each row.
  serving::Lengths lengths;
  std::string lengths_path;  // Of a CSV file of requests, in place of `lengths`.
  std::string parallel, prefill_parallel;
  std::optional<int64_t> replicas, prefill_replicas;
  bool with_curve = false;
  // The load, the server and the limits. Its cards, lengths and layout follow from the fields
  // above.
  serving::SearchRequest search;
};

struct Capacity {
  serving::SearchRequest request;
  std::optional<Precision> precision;
  // Several cards, or a limit on a time, ask for a search. It chooses what the request leaves open.
  bool is_search = false;
  // The best comes first. A search has none if no layout holds the model, and otherwise there is
  // one.
  std::vector<serving::Candidate> candidates;
};

// Answers questions about one model, and keeps what makes later ones quick. Threads may share it.
class CapacityPlanner {
 public:
  // Each call must pass the same model.
  absl::StatusOr<Capacity> Plan(const Model& model, CapacityRequest request, Notes& notes) const;

 private:
  absl::StatusOr<serving::ServedModel> Served(const Model& model) const;
  absl::StatusOr<Device> OpenCard(const std::string& name, Notes& notes) const;
  absl::StatusOr<std::vector<serving::OfferedCard>> Offer(const CapacityRequest& request,
                                                          Notes& notes) const;

  mutable std::mutex mutex_;
  mutable std::optional<serving::ServedModel> served_;
  mutable std::map<std::string, Device> built_in_cards_;  // A file may change, so it is read anew.
};

}  // namespace grapnel

#endif  // GRAPNEL_WORKFLOWS_PLANNING_CAPACITY_H_
