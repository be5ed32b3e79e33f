#include "costs/scheduling/resizing/resizer.h"

#include <algorithm>
#include <tuple>

#include "base/status.h"
#include "graph/attributes.h"
#include "graph/infer.h"

namespace grapnel {

class Resizer::Builder {
 public:
  explicit Builder(const MatchedSamples& matched) : matched_(matched) {}

  absl::StatusOr<Resizer> Build() && {
    const SizeSample& anchor = matched_.anchor();
    for (size_t open = 0; open < anchor.sizes.size(); ++open) {
      SampledNumber size;
      for (int i = 0; i < kSizeSamples; ++i) size[i] = matched_.samples[i].sizes[open];
      made_.given_.push_back(made_.table_.IndexOf(size));
    }
    made_.form_of_.resize(anchor.graph.id_limit());
    made_.kind_of_.resize(anchor.graph.id_limit(), -1);
    // A constant waits for its first reader, since its formula may need any size before that.
    for (const Node* node : anchor.cost.plan.order) {
      for (const Value* operand : node->inputs()) {
        if (operand->node()->Is<op::Constant>()) RETURN_IF_ERROR(AddSource(*operand));
      }
      if (node->Is<op::Input>()) RETURN_IF_ERROR(AddSource(*node->output()));
      if (!node->Is<op::Input, op::Constant, op::Output>()) AddNode(*node);
    }
    for (const Node* unread : anchor.graph.NodesOf<op::Constant>())
      RETURN_IF_ERROR(AddSource(*unread->output()));
    return std::move(made_);
  }

 private:
  SampledFacts Sampled(const Value& value) const {
    std::array<const Facts*, kSizeSamples> facts{};
    for (int i = 0; i < kSizeSamples; ++i) facts[i] = &matched_.TwinOf(value, i).facts;
    return SampledFacts::Of(facts);
  }

  Result AddForm(const Value& value, const SampledFacts& sampled) {
    const auto [entry, is_new] = forms_.try_emplace(sampled, made_.form_count());
    if (is_new) made_.forms_.push_back({value.facts, sampled.Varies()});
    made_.form_of_[value.node()->id()].push_back(entry->second);
    return {entry->second, is_new};
  }

  absl::Status AddSource(const Value& value) {
    if (!made_.form_of_[value.node()->id()].empty()) return absl::OkStatus();
    const SampledFacts sampled = Sampled(value);
    const Result result = AddForm(value, sampled);
    if (!result.is_first || !sampled.Varies()) return absl::OkStatus();
    ASSIGN_OR_RETURN(
        FactsFormula formula,
        Within(FactsFormula::Of(sampled, value.facts, made_.table_), value.node()->Label()));
    made_.steps_.push_back({.source = std::move(formula), .results = {result}});
    return absl::OkStatus();
  }

  std::vector<Mention> Mentions(const std::vector<SampledNumber>& numbers) {
    std::vector<Mention> mentions;
    for (const SampledNumber& number : numbers) {
      const int count = made_.table_.size(), index = made_.table_.IndexOf(number);
      mentions.push_back({index, index == count && NumberTable::Varies(number)});
    }
    return mentions;
  }

  void AddNode(const Node& node) {
    Step step{.op = node.op()};
    for (const Value* operand : node.inputs()) step.operands.push_back(made_.FormOf(*operand));
    for (int i = 0; i < node.output_count(); ++i) {
      const SampledFacts sampled = Sampled(*node.output(i));
      Result& result = step.results.emplace_back(AddForm(*node.output(i), sampled));
      result.sizes = Mentions(sampled.sizes), result.elements = Mentions(sampled.elements);
    }
    const std::vector<int>& results = made_.form_of_[node.id()];
    const auto [kind, is_new] = kinds_.try_emplace(
        {node.op().index(), ToText(node.op()).attributes, step.operands, results}, kinds_.size());
    made_.kind_of_[node.id()] = kind->second;
    const auto varies = [&](int form) { return made_.Varies(form); };
    if (is_new &&
        (std::ranges::any_of(step.operands, varies) || std::ranges::any_of(results, varies)))
      made_.steps_.push_back(std::move(step));
  }

  const MatchedSamples& matched_;
  Resizer made_;
  absl::flat_hash_map<SampledFacts, int> forms_;
  absl::flat_hash_map<std::tuple<size_t, Attributes, std::vector<int>, std::vector<int>>, int>
      kinds_;
};

absl::StatusOr<Resizer> Resizer::Of(const MatchedSamples& matched) {
  return Builder(matched).Build();
}

absl::Status Resizer::InferResults(const Step& step, Resized& resized) {
  Operands operands;
  for (const int form : step.operands) operands.push_back(resized.facts[form]);
  ASSIGN_OR_RETURN(std::vector<Facts> inferred, Infer(step.op, operands));
  const auto agree = [&](const std::vector<Mention>& mentions, const Dims& found) {
    return std::ranges::equal(mentions, found, [&](const Mention& mention, const Dim& size) {
      if (mention.is_first) resized.numbers[mention.number] = size.value();
      return size == resized.numbers[mention.number];
    });
  };
  for (size_t i = 0; i < step.results.size(); ++i) {
    const Result& result = step.results[i];
    if (i >= inferred.size() || !inferred[i].type.is_static() ||
        !agree(result.sizes, inferred[i].shape().dims()) ||
        (!result.elements.empty() && !agree(result.elements, inferred[i].tracked.value_or(Dims()))))
      return Unsupported("the graph is a different one at these sizes");
    if (result.is_first) resized.facts[result.form] = std::move(inferred[i]);
  }
  return absl::OkStatus();
}

absl::StatusOr<Resizer::Resized> Resizer::At(const Ints& sizes) const {
  Resized resized{std::vector<Facts>(forms_.size()), table_.ValuesIn(0)};
  for (size_t i = 0; i < sizes.size(); ++i) resized.numbers[given_[i]] = sizes[i];
  for (size_t form = 0; form < forms_.size(); ++form) {
    if (!forms_[form].varies) resized.facts[form] = forms_[form].facts;
  }
  for (const Step& step : steps_) {
    if (step.source) {
      ASSIGN_OR_RETURN(resized.facts[step.results[0].form], step.source->At(resized.numbers));
    } else {
      RETURN_IF_ERROR(InferResults(step, resized));
    }
  }
  return resized;
}

}  // namespace grapnel
