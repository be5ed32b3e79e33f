#include "library/handles.h"

#include <atomic>

#include "library/calls.h"
#include "workflows/planning/whole_run.h"

uint64_t grapnel_estimator::NextId() {
  static std::atomic<uint64_t> next = 0;
  return next++;
}

grapnel_model::grapnel_model(grapnel::Model loaded, grapnel::Notes notes, bool is_price_only)
    : notes(std::move(notes)), is_price_only(is_price_only), shared_(std::make_shared<Shared>()) {
  shared_->model = std::make_shared<const grapnel::Model>(std::move(loaded));
  for (const grapnel::Node* node : shared_->model->graph.nodes()) {
    if (const auto* input = node->As<grapnel::op::Input>())
      shared_->inputs.Add(input->tensor, {input->type});
    if (const auto* output = node->As<grapnel::op::Output>();
        output != nullptr && !node->inputs().empty())
      shared_->outputs.Add(output->tensor, {node->input(0)->facts.type});
  }
}

grapnel_model::grapnel_model(const grapnel_model& other, const grapnel::NamedSizeMap& more_dims)
    : notes(other.notes),
      is_price_only(other.is_price_only),
      shared_(other.shared_),
      dims_(more_dims) {
  dims_.insert(other.dims_.begin(), other.dims_.end());
}

const grapnel::Model& grapnel_model::model() const {
  if (dims_.empty()) return *shared_->model;
  std::call_once(is_sized_, [this] {
    sized_ = shared_->model->Clone();
    for (const auto& [name, size] : dims_) sized_->dims[name] = size;
  });
  return *sized_;
}

absl::StatusOr<grapnel::SizeRequest> grapnel_model::RequestOf(const grapnel_tensor* feeds,
                                                              size_t count, bool copies) const {
  grapnel::SizeRequest request{dims_};
  ASSIGN_OR_RETURN(const auto list, grapnel::library::ListOf(feeds, count));
  for (const grapnel_tensor& feed : list) {
    auto& [name, given] = request.feeds.emplace_back();
    ASSIGN_OR_RETURN(name, grapnel::library::NameOfTensor(feed));
    ASSIGN_OR_RETURN(given, grapnel::library::FeedOf(feed, copies));
  }
  return request;
}

absl::StatusOr<grapnel::Model> grapnel_model::Fed(const grapnel_tensor* feeds, size_t count) const {
  ASSIGN_OR_RETURN(const grapnel::SizeRequest request, RequestOf(feeds, count, /*copies=*/true));
  return grapnel::WithSizes(*shared_->model, request);
}

absl::StatusOr<grapnel::CostTotals> grapnel_model::Totals(const grapnel_estimator& estimator,
                                                          const grapnel_tensor* feeds,
                                                          size_t count) const {
  // A pricer keeps no fed value.
  ASSIGN_OR_RETURN(const grapnel::SizeRequest request, RequestOf(feeds, count, /*copies=*/false));
  RETURN_IF_ERROR(grapnel::RunTerms::Of(*shared_->model, estimator.name).status());
  const auto make = [&] {
    return grapnel::SizePricer(shared_->model, estimator.device, estimator.execution);
  };
  return shared_->pricers.Get(estimator.id, make)->Price(request);
}

absl::Status grapnel_model::CheckDims() const {
  const grapnel::SizeRequest request{dims_};
  for (const auto& pricer : shared_->pricers.All()) {
    if (pricer->KnowsToSuit(request)) return absl::OkStatus();
  }
  return grapnel::WithSizes(*shared_->model, request).status();
}

absl::Status grapnel_model::CheckHasWeights() const {
  return is_price_only ? grapnel::Invalid("the model was loaded only to be priced")
                       : absl::OkStatus();
}
