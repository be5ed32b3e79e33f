#include <algorithm>
#include <numeric>
#include <vector>

#include "base/status.h"
#include "optimizers/sharding/study.h"

// Cuts the stream into pipeline stages. Between two layers, the cut is at the last place where the
// least data crosses. In a transformer that is the residual stream, just before a layer's first
// norm.

namespace grapnel::sharding {
namespace {

// Unknown sizes count as 1, which is right for comparing tensors that have the same ones.
double MacsWithWeights(const Node& node, const Rule& rule) {
  if (!rule.multiplies_weights()) return 0;
  const auto results = static_cast<double>(node.output()->shape().elements().value());
  auto depth = static_cast<double>(rule.sizes[rule.summed].value());
  if (node.Is<op::Experts>())
    depth *= static_cast<double>(3 * node.input(ExpertsForm::kIds)->shape().dims().back().value());
  if (node.Is<op::Conv>()) {
    depth = static_cast<double>(node.input(1)->shape().elements().value()) /
            static_cast<double>(std::max<int64_t>(rule.sizes[rule.columns].value(), 1));
  }
  return results * depth;
}

// For each place, the elements that nodes before it give to those from it on.
Ints CrossingElements(const Study& study) {
  constexpr int64_t kTooMany = int64_t{1} << 40;
  Ints crossing(study.order.size() + 1);
  for (const Node* node : study.order) {
    for (int i = 0; study[node].is_stream() && i < node->output_count(); ++i) {
      const Value& value = *node->output(i);
      const int last = study.LastReader(value);
      if (last < 0) continue;
      const int64_t elements = study.input_sizes.Explains(value.shape())
                                   ? std::min(value.shape().elements().value(), kTooMany)
                                   : kTooMany;
      crossing[study[node].place + 1] += elements, crossing[last + 1] -= elements;
    }
  }
  std::partial_sum(crossing.begin(), crossing.end(), crossing.begin());
  return crossing;
}

void MergeWithNext(std::vector<Block>& blocks, size_t index) {
  blocks[index + 1].macs += blocks[index].macs;
  blocks[index + 1].is_layer = true;
  blocks.erase(blocks.begin() + static_cast<int64_t>(index));
}

}  // namespace

void FindBlocks(Study& study) {
  if (study.layers.empty()) return;
  const Node *embedding = nullptr, *head = nullptr;
  for (const Node* node : study.order) {
    if (embedding == nullptr && study[node].is_stream()) embedding = node;
    if (study[node].rule.multiplies_weights()) head = node;
  }
  const auto place = [&](const Node* node) { return study[node].place; };
  std::vector<const Node*> marks = study.layers;
  const bool has_embedding = embedding != marks.front() && embedding->Is<op::Gather>(),
             has_head = head != nullptr && place(head) > place(marks.back());
  if (has_embedding) marks.insert(marks.begin(), embedding);
  if (has_head) marks.push_back(head);

  const Ints crossing = CrossingElements(study);
  int begin = 0;
  for (size_t i = 0; i < marks.size(); ++i) {
    Block block{.end = static_cast<int>(study.order.size()),
                .is_layer = !(has_embedding && i == 0) && !(has_head && i + 1 == marks.size())};
    if (i + 1 < marks.size()) {
      block.end = place(marks[i]) + 1;
      for (int cut = block.end; cut <= place(marks[i + 1]); ++cut) {
        if (crossing[cut] <= crossing[block.end]) block.end = cut;
      }
    }
    for (; begin < block.end; ++begin)
      block.macs += MacsWithWeights(*study.order[begin], study[study.order[begin]].rule);
    study.blocks.push_back(block);
  }
}

absl::StatusOr<std::vector<int>> EndsOfStages(const Study& study, int64_t stages,
                                              bool equal_layers) {
  const int all = static_cast<int>(study.order.size());
  if (stages == 1) return std::vector{all};
  std::vector<Block> blocks = study.blocks;
  if (stages > std::ssize(blocks))
    return Invalid("its ", stages, " stages are too many for ", study.layers.size(), " layers");
  // Under half a layer, so that the ends only decide which stages get the layers that are left
  // over.
  constexpr double kEndAsLayers = 0.49;
  for (Block& block : blocks) {
    if (equal_layers) block.macs = block.is_layer ? 1 : kEndAsLayers;
  }
  // The head, and then the embedding, get a stage to themselves only if the layers are too few.
  if (std::ssize(blocks) > stages && !blocks.front().is_layer) MergeWithNext(blocks, 0);
  if (std::ssize(blocks) > stages && !blocks.back().is_layer)
    MergeWithNext(blocks, blocks.size() - 2);

  double total = 0, done = 0;
  for (const Block& block : blocks) total += block.macs;
  std::vector<int> ends;
  for (int64_t stage = 1, next = 0; stage < stages; ++stage) {
    const double goal = total * static_cast<double>(stage) / static_cast<double>(stages);
    do {
      done += blocks[next++].macs;
    } while (std::ssize(blocks) - next > stages - stage && done + blocks[next].macs / 2 < goal);
    ends.push_back(blocks[next - 1].end);
  }
  ends.push_back(all);
  return ends;
}

}  // namespace grapnel::sharding
