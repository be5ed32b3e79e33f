#ifndef GRAPNEL_TESTS_DISTRIBUTED_DECODERS_H_
#define GRAPNEL_TESTS_DISTRIBUTED_DECODERS_H_

#include <random>
#include <string>

#include "absl/strings/str_cat.h"
#include "formats/huggingface/decoder.h"

namespace grapnel::testing {

// `more` are further fields, each with a comma after it. A later field replaces an earlier one.
inline huggingface::Architecture TinyArchitecture(const std::string& family,
                                                  const std::string& more = "") {
  return huggingface::Architecture::Parse(
             absl::StrCat(R"({"hidden_size": 16, "intermediate_size": 24, "num_hidden_layers": 2,
                "num_attention_heads": 4, "vocab_size": 20, "max_position_embeddings": 16, )",
                          more, R"("model_type": ")", family, "\"}"))
      .value();
}

inline Graph WithRandomWeights(const huggingface::Architecture& architecture) {
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed)
  const auto draw = [&](const std::string&, const Ints& dims) -> absl::StatusOr<Tensor> {
    std::normal_distribution<double> normal(dims.size() == 1 ? 0.7 : 0, 0.25);
    std::vector<double> values(Product(dims));
    for (double& value : values) value = normal(random);
    return Tensor::FromReals(DType::kF32, dims, values);
  };
  return huggingface::BuildDecoder(architecture,
                                   {.has_cache = false,
                                    .has_optional_inputs = false,
                                    .expands_latents = true,
                                    .weights = DType::kF32},
                                   draw)
      .value();
}

}  // namespace grapnel::testing

#endif  // GRAPNEL_TESTS_DISTRIBUTED_DECODERS_H_
