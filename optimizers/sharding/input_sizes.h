#ifndef GRAPNEL_OPTIMIZERS_SHARDING_INPUT_SIZES_H_
#define GRAPNEL_OPTIMIZERS_SHARDING_INPUT_SIZES_H_

#include <optional>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "graph/graph.h"

namespace grapnel::sharding {

// Writes a size such as 32 * batch * sequence in terms of the model's inputs. A stage can then work
// it out without the tensor that the model reads it from, which another stage may hold.
class InputSizes {
 public:
  struct Symbol {
    Dim size;
    bool is_named = false;  // Only then does it mean the same in another graph.
    std::vector<std::pair<const Node*, int>> axes;  // Of all the inputs that have it.
  };
  struct Term {
    int64_t factor = 1;
    std::vector<int> symbols;
  };

  InputSizes() = default;
  explicit InputSizes(const Graph& graph);

  std::optional<Term> Explain(Dim size) const;
  bool Explains(const Shape& shape) const;
  const Symbol& symbol(int index) const { return symbols_[index]; }

 private:
  std::vector<Symbol> symbols_;
  absl::flat_hash_map<uint64_t, std::vector<int>> products_;  // By Dim::symbol().
};

}  // namespace grapnel::sharding

#endif  // GRAPNEL_OPTIMIZERS_SHARDING_INPUT_SIZES_H_
