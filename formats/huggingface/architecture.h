#ifndef GRAPNEL_FORMATS_HUGGINGFACE_ARCHITECTURE_H_
#define GRAPNEL_FORMATS_HUGGINGFACE_ARCHITECTURE_H_

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "graph/ops.h"
#include "graph/types/storage.h"

namespace grapnel::huggingface {

// What a checkpoint calls a decoder's parts. Those of a layer follow "LAYERS.N.".
struct PartNames {
  std::string_view embedding = "model.embed_tokens", positions = "", layers = "model.layers",
                   last_norm = "model.norm";
  std::string_view attention_norm = "input_layernorm", attention = "self_attn",
                   attention_out = "o_proj";
  std::string_view mlp_norm = "post_attention_layernorm", up = "up_proj", down = "down_proj";
  std::string_view router = "mlp.gate";
};

// All that a config.json says of what a decoder computes, in the same words for every family.
struct Architecture {
  struct Layer {
    int64_t window = 0;  // How many positions a query sees, its own included. 0 is all of them.
    bool has_experts = false;
    double attention_scale = 1;
    bool operator==(const Layer&) const = default;
  };
  // Keys and values are made from one short vector for each token, which is all that is cached.
  struct Latents {
    int64_t query_rank = 0;  // 0 if queries are projected directly.
    int64_t rank = 0;
    int64_t plain_depth = 0, rotary_depth = 0;  // The two parts of a query or a key.
    int64_t value_depth = 0;
    bool interleaves = true;  // Neighbours are turned together, and not a row's halves.
  };
  struct Mixture {
    int64_t experts = 0, width = 0;
    int64_t shared_width = 0;  // Of the network that every token goes through as well.
    op::Route route;
    op::Experts form;  // With biases, the router has one too.
  };

  std::string config;  // The text that this was read from.
  std::string family;
  PartNames names;
  DType dtype = DType::kBf16;  // Of the weights, as the config states it.
  Storage storage;

  std::vector<Layer> layers;
  int64_t vocabulary = 0, hidden = 0, width = 0;  // The last is that of a dense layer's MLP.
  int64_t heads = 0, kv_heads = 0, head_depth = 0;
  int64_t max_positions = 0;
  bool ties_head = false;  // The embedding also gives the logits.

  bool centers = false;  // LayerNorm, with a bias. Otherwise RMSNorm.
  double epsilon = 0;
  bool is_gated = true;
  UnaryKind activation = UnaryKind::kSwish;
  bool qkv_bias = false, out_bias = false, mlp_bias = false;
  bool has_conv1d = false;   // GPT-2's matrices are [inputs, outputs].
  bool norms_heads = false;  // Each query and key is normalized before it is turned.
  bool has_sinks = false;

  // The angle by which each pair turns from one position to the next. Empty if positions are
  // learned.
  std::vector<double> frequencies;
  double rotary_scale = 1;  // Of the sines and cosines.

  std::optional<Latents> latents;
  std::optional<Mixture> mixture;

  // The error names the field.
  static absl::StatusOr<Architecture> Parse(std::string_view config);
};

}  // namespace grapnel::huggingface

#endif  // GRAPNEL_FORMATS_HUGGINGFACE_ARCHITECTURE_H_
