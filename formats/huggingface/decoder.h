#ifndef GRAPNEL_FORMATS_HUGGINGFACE_DECODER_H_
#define GRAPNEL_FORMATS_HUGGINGFACE_DECODER_H_

#include <functional>
#include <optional>
#include <string>

#include "formats/huggingface/architecture.h"
#include "graph/graph.h"

// A decoder's graph. Activations and the cache are f32, and weights of 16 bits are behind a cast.
//
//   input_ids                 i64 [batch, sequence]
//   attention_mask            i64 [batch, past + sequence], optional: 0 hides a token
//   position_ids              i64 [batch or 1, sequence], optional: past, past + 1, ...
//   logits_to_keep            i64 [kept], optional: the places in `sequence` whose logits it gives
//   past_key_values.N.key     f32 [batch, kv_heads, past, head_depth], and likewise .value
//   past_key_values.N.latent  f32 [batch, 1, past, rank + rotary_depth], in place of those two
//                             The cache is optional too, and is then empty.
//   -> logits                 f32 [batch, sequence, vocabulary]
//   -> present.N.key, ...     the cache, with the new tokens at its end
//
// Each weight is one constant under its name in the checkpoint, and any other constant is a
// literal. There are two exceptions. A layer's experts are stacked, as in "mlp.experts.gate_proj",
// and GPT-2's c_attn is cut into q_proj, k_proj and v_proj. The nodes of layer N have names that
// start as its weights' do, as in "model.layers.N.".

namespace grapnel::huggingface {

struct DecoderOptions {
  bool has_cache = true;
  bool has_optional_inputs = true;  // Otherwise it takes no mask or positions, and needs its cache.
  bool gives_last_logits = false;   // Logits are [batch, 1, vocabulary], as a server asks for them.
  // Latent attention first makes each head's keys and values, as prefill and training do. Otherwise
  // the heads' matrices go to the queries and the results, and all heads read the cache as it is.
  bool expands_latents = false;
  std::optional<DType> weights;  // Of the matrices. By default, as they are stored.
};

// Gives the real tensor of this name and these sizes.
using WeightSource = std::function<absl::StatusOr<Tensor>(const std::string& name, const Ints&)>;

// Without a source, the weights are stand-ins that take no memory. The architecture may have been
// edited since it was read, as to have fewer layers or another storage.
absl::StatusOr<Graph> BuildDecoder(const Architecture& architecture,
                                   const DecoderOptions& options = {},
                                   const WeightSource& source = nullptr);

// Whether the graph was built here, though it may since have been rewritten or stored.
bool IsDecoder(const Graph& graph);
// As its config states it.
absl::StatusOr<Architecture> ArchitectureOf(const Graph& decoder);
// The same decoder and weights with other options. It fails if the weights have been rewritten.
absl::StatusOr<Graph> RebuildDecoder(const Graph& decoder, const DecoderOptions& options);

}  // namespace grapnel::huggingface

#endif  // GRAPNEL_FORMATS_HUGGINGFACE_DECODER_H_
