#ifndef GRAPNEL_TESTS_SHARDING_COMPARISONS_H_
#define GRAPNEL_TESTS_SHARDING_COMPARISONS_H_

#include <algorithm>
#include <cmath>
#include <random>
#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "base/enum_names.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "runtime/ranks/ranks.h"

namespace grapnel::testing {

inline Parallelism LayoutFrom(std::string_view text) { return Parallelism::Parse(text).value(); }

// Reals within `bound` of 0, or integers from 0 up to it.
inline Tensor Drawn(std::mt19937& random, DType dtype, const Ints& dims, double bound) {
  std::uniform_real_distribution<double> uniform(IsFloat(dtype) ? -bound : 0, bound);
  std::vector<double> values(Product(dims));
  for (double& value : values) value = uniform(random);
  return Tensor::FromReals(dtype, dims, values);
}

// The graph as it stands, without any part of the sharding pass.
inline TensorMap RunWhole(const Graph& graph, const TensorMap& feeds) {
  return RunRanks({&graph}, {feeds}).value()[0];
}

// Ranks round their terms to f32 before they are summed, and that is the only difference.
inline ::testing::AssertionResult AreClose(const absl::StatusOr<TensorMap>& actual,
                                           const TensorMap& expected) {
  constexpr double kTolerance = 1e-5;
  if (!actual.ok()) return ::testing::AssertionFailure() << actual.status();
  if (actual->size() != expected.size())
    return ::testing::AssertionFailure() << actual->size() << " tensors, not " << expected.size();
  for (const auto& [name, tensor] : expected) {
    if (!actual->contains(name) || actual->at(name).type() != tensor.type())
      return ::testing::AssertionFailure() << name << " is not " << tensor.type().ToString();
    const std::vector<double> found = actual->at(name).ToReals(), wanted = tensor.ToReals();
    double scale = 1;
    for (const double value : wanted) scale = std::max(scale, std::abs(value));
    for (size_t i = 0; i < wanted.size(); ++i) {
      if (!(std::abs(found[i] - wanted[i]) <= kTolerance * scale)) {
        return ::testing::AssertionFailure()
               << name << "[" << i << "] is " << found[i] << ", not " << wanted[i];
      }
    }
  }
  return ::testing::AssertionSuccess();
}

// Its collectives in order, as in "all_reduce/4 all_gather/4".
inline std::string ExchangesOf(const Graph& graph) {
  std::vector<std::string> words;
  for (const Node* node : graph.NodesOf<op::Collective>()) {
    const op::Collective& collective = *node->As<op::Collective>();
    words.push_back(absl::StrCat(NameOf(collective.kind), "/", collective.ranks));
  }
  return absl::StrJoin(words, " ");
}

// Empty if the layout suits the model.
inline std::string RefusalOf(const Graph& model, std::string_view layout) {
  return std::string(Sharder::Of(model).value().Shard(LayoutFrom(layout)).status().message());
}

}  // namespace grapnel::testing

#endif  // GRAPNEL_TESTS_SHARDING_COMPARISONS_H_
