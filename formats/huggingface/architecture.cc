#include "formats/huggingface/architecture.h"

#include <algorithm>
#include <cmath>
#include <span>

#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "base/status.h"
#include "formats/huggingface/config_parts.h"

// Each family is Llama with a few differences, and its row states only those. A field that is
// absent has the default that transformers gives it, except for the sizes, which are required.

namespace grapnel::huggingface {
namespace {

constexpr int64_t kMostLayers = 1024, kLargestDepth = 1 << 16, kMostExperts = 1 << 16;

UnaryKind ReadActivation(ConfigFields& config, const std::string& field,
                         const std::string& otherwise) {
  using enum UnaryKind;
  constexpr std::pair<std::string_view, UnaryKind> kActivations[] = {
      {"silu", kSwish},
      {"swish", kSwish},
      {"gelu", kGelu},
      {"relu", kRelu},
      {"gelu_new", kGeluTanh},
      {"gelu_fast", kGeluTanh},
      {"gelu_pytorch_tanh", kGeluTanh}};
  const std::string name = config.Text(field, otherwise);
  for (const auto& [spelling, kind] : kActivations) {
    if (spelling == name) return kind;
  }
  config.Refuse(field, "and Grapnel knows silu, gelu, gelu_new, gelu_pytorch_tanh and relu");
  return kSwish;
}

void SetScales(Architecture& model, int64_t depth) {
  for (Architecture::Layer& layer : model.layers)
    layer.attention_scale = 1 / std::sqrt(static_cast<double>(depth));
}

struct Defaults {
  double epsilon = 1e-6;
  int64_t max_positions = 32768;
  int64_t head_depth = 0;  // 0 shares the hidden size among the heads.
};

void ReadSizes(ConfigFields& config, Architecture& model, const Defaults& defaults) {
  model.layers.resize(config.Size("num_hidden_layers", {}, 1, kMostLayers));
  model.vocabulary = config.Size("vocab_size");
  model.hidden = config.Size("hidden_size");
  model.heads = config.Size("num_attention_heads", {}, 1, kLargestDepth);
  // Only Llama's configs are older than this field.
  const bool may_omit = model.family == "llama" || config.Lists("num_key_value_heads");
  model.kv_heads =
      config.Size("num_key_value_heads", may_omit ? std::optional(model.heads) : std::nullopt);
  if (model.heads % model.kv_heads != 0)
    config.Refuse("num_key_value_heads",
                  absl::StrCat("which does not divide ", model.heads, " heads"));
  const int64_t depth = defaults.head_depth > 0 ? defaults.head_depth : model.hidden / model.heads;
  model.head_depth = config.Size(
      "head_dim", depth > 0 && depth <= kLargestDepth ? std::optional(depth) : std::nullopt, 1,
      kLargestDepth);
  model.max_positions =
      config.Size("max_position_embeddings", defaults.max_positions, 1, INT32_MAX);
  model.epsilon = config.Number("rms_norm_eps", defaults.epsilon);
  model.activation = ReadActivation(config, "hidden_act", "silu");
  SetScales(model, model.head_depth);
}

// `slides` says which layers have the window, where the config does not list that.
void ReadWindows(ConfigFields& config, Architecture& model, int64_t window, const auto& slides) {
  const std::vector<std::string> types = config.Texts("layer_types");
  if (!types.empty() && types.size() != model.layers.size())
    return config.Refuse("layer_types",
                         absl::StrCat("but must list ", model.layers.size(), " layers"));
  for (int64_t i = 0; i < std::ssize(model.layers); ++i) {
    if (types.empty() ? slides(i) : types[i] == "sliding_attention")
      model.layers[i].window = window;
    if (!types.empty() && types[i] != "full_attention" && model.layers[i].window == 0)
      config.Refuse(
          "layer_types",
          "and Grapnel knows full_attention, and sliding_attention with a sliding_window");
  }
}

bool EveryLayer(int64_t) { return true; }

// A null turns the window off.
int64_t WindowOf(ConfigFields& config, int64_t otherwise) {
  return config.Size("sliding_window", config.Lists("sliding_window") ? 0 : otherwise, 0,
                     INT32_MAX);
}

void ReadQwenWindows(ConfigFields& config, Architecture& model) {
  const int64_t window = WindowOf(config, 4096), first = config.Size("max_window_layers", 28, 0);
  ReadWindows(config, model, config.Flag("use_sliding_window", false) ? window : 0,
              [&](int64_t layer) { return layer >= first || model.mixture.has_value(); });
}

Architecture::Mixture& ReadMixture(ConfigFields& config, Architecture& model,
                                   const std::string& count_field, const std::string& width_field,
                                   const auto& has_experts) {
  Architecture::Mixture& mixture = model.mixture.emplace();
  mixture.experts =
      config.Size(config.Either(count_field, "num_local_experts"), {}, 1, kMostExperts);
  mixture.width = config.Size(width_field);
  mixture.route.picks = config.Size(config.Either("num_experts_per_tok", "experts_per_token"), {},
                                    1, mixture.experts);
  if (model.activation != UnaryKind::kSwish) config.Refuse("hidden_act", "and experts need silu");
  for (int64_t i = 0; i < std::ssize(model.layers); ++i)
    model.layers[i].has_experts = has_experts(i);
  return mixture;
}

void Llama(ConfigFields& config, Architecture& model) {
  ReadSizes(config, model, {.max_positions = 2048});
  model.qkv_bias = model.out_bias = config.Flag("attention_bias", false);
  model.mlp_bias = config.Flag("mlp_bias", false);
  ReadWindows(config, model, 0, EveryLayer);
  ReadRotary(config, model, model.head_depth, 1e4);
}

void Mistral(ConfigFields& config, Architecture& model) {
  ReadSizes(config, model, {.max_positions = 131072});
  ReadWindows(config, model, WindowOf(config, 4096), EveryLayer);
  ReadRotary(config, model, model.head_depth, 1e4);
}

void Qwen2(ConfigFields& config, Architecture& model) {
  ReadSizes(config, model, {});
  model.qkv_bias = true;
  config.Has("attention_bias");  // Some configs state what the family always has.
  ReadQwenWindows(config, model);
  ReadRotary(config, model, model.head_depth, 1e4);
}

void ReadQwen3Attention(ConfigFields& config, Architecture& model) {
  model.norms_heads = true;
  model.qkv_bias = model.out_bias = config.Flag("attention_bias", false);
  ReadQwenWindows(config, model);
  ReadRotary(config, model, model.head_depth, 1e4);
}

void Qwen3(ConfigFields& config, Architecture& model) {
  ReadSizes(config, model, {.head_depth = 128});
  ReadQwen3Attention(config, model);
}

void Gpt2(ConfigFields& config, Architecture& model) {
  model.names = {.embedding = "transformer.wte",
                 .positions = "transformer.wpe",
                 .layers = "transformer.h",
                 .last_norm = "transformer.ln_f",
                 .attention_norm = "ln_1",
                 .attention = "attn",
                 .attention_out = "c_proj",
                 .mlp_norm = "ln_2",
                 .up = "c_fc",
                 .down = "c_proj"};
  model.layers.resize(
      config.Size(config.Either("n_layer", "num_hidden_layers"), {}, 1, kMostLayers));
  model.vocabulary = config.Size("vocab_size");
  model.hidden = config.Size(config.Either("n_embd", "hidden_size"));
  const std::string heads_field = config.Either("n_head", "num_attention_heads");
  model.heads = model.kv_heads = config.Size(heads_field, {}, 1, model.hidden);
  if (model.hidden % model.heads != 0)
    config.Refuse(heads_field, absl::StrCat("which does not divide ", model.hidden));
  model.head_depth = model.hidden / model.heads;
  model.width = config.Size("n_inner", 4 * model.hidden);
  model.max_positions = config.Size(config.Either("n_positions", "max_position_embeddings"), 1024);
  model.epsilon = config.Number("layer_norm_epsilon", 1e-5);
  model.activation = ReadActivation(config, "activation_function", "gelu_new");
  model.centers = model.qkv_bias = model.out_bias = model.mlp_bias = model.has_conv1d = true;
  model.is_gated = false, model.ties_head = true, model.dtype = DType::kF32;
  if (config.Flag("scale_attn_weights", true)) SetScales(model, model.head_depth);
  if (config.Flag("scale_attn_by_inverse_layer_idx", false)) {
    for (double number = 1; Architecture::Layer& layer : model.layers)
      layer.attention_scale /= number++;
  }
}

void Mixtral(ConfigFields& config, Architecture& model) {
  ReadSizes(config, model, {.epsilon = 1e-5, .max_positions = 131072});
  ReadMixture(config, model, "num_experts", "intermediate_size", EveryLayer);
  ReadWindows(config, model, WindowOf(config, 0), EveryLayer);
  ReadRotary(config, model, model.head_depth, 1e6);
}

void Qwen3Moe(ConfigFields& config, Architecture& model) {
  ReadSizes(config, model, {});
  const Ints dense = config.Integers("mlp_only_layers");
  const int64_t step = config.Size("decoder_sparse_step", 1);
  ReadMixture(config, model, "num_experts", "moe_intermediate_size", [&](int64_t layer) {
    return (layer + 1) % step == 0 && std::ranges::count(dense, layer) == 0;
  }).route.normalizes = config.Flag("norm_topk_prob", false);
  ReadQwen3Attention(config, model);
}

void DeepSeekV3(ConfigFields& config, Architecture& model) {
  ReadSizes(config, model, {.max_positions = 4096, .head_depth = 64});
  const auto depth = [&](const char* name) { return config.Size(name, {}, 1, kLargestDepth); };
  const Architecture::Latents latents{
      config.Size("q_lora_rank", config.Lists("q_lora_rank") ? 0 : 1536),
      depth("kv_lora_rank"),
      depth("qk_nope_head_dim"),
      depth("qk_rope_head_dim"),
      depth("v_head_dim"),
      config.Flag("rope_interleave", true)};
  model.latents = latents;
  model.head_depth = latents.plain_depth + latents.rotary_depth;
  config.Expect("qk_head_dim", model.head_depth);
  config.Expect("num_key_value_heads", model.heads);
  model.qkv_bias = model.out_bias = config.Flag("attention_bias", false);
  SetScales(model, model.head_depth);
  ReadRotary(config, model, latents.rotary_depth, 1e4);

  const int64_t dense = config.Size("first_k_dense_replace", 3, 0);
  Architecture::Mixture& mixture =
      ReadMixture(config, model, "n_routed_experts", "moe_intermediate_size",
                  [&](int64_t layer) { return layer >= dense; });
  mixture.shared_width = mixture.width * config.Size("n_shared_experts", 1, 0, kMostExperts);
  op::Route& route = mixture.route;
  route.sigmoid = route.biased = true;
  route.normalizes = config.Flag("norm_topk_prob", true);
  route.scale = static_cast<float>(config.Positive("routed_scaling_factor", 2.5));
  route.groups = config.Size("n_group", 8), route.picked_groups = config.Size("topk_group", 4);
  config.Expect("scoring_func", "sigmoid");
  config.Expect("topk_method", "noaux_tc");
  config.Expect("moe_layer_freq", 1);
}

void GptOss(ConfigFields& config, Architecture& model) {
  ReadSizes(config, model, {.epsilon = 1e-5, .max_positions = 131072, .head_depth = 64});
  model.names.router = "mlp.router";
  model.has_sinks = true;
  model.qkv_bias = model.out_bias = config.Flag("attention_bias", true);
  ReadMixture(config, model, "num_experts", "intermediate_size", EveryLayer).form = {
      {.biases = true,
       .sharpness = static_cast<float>(config.Positive("swiglu_alpha", 1.702)),
       .offset = 1,
       .limit = static_cast<float>(config.Positive("swiglu_limit", 7))}};
  ReadWindows(config, model, WindowOf(config, 128), [](int64_t layer) { return layer % 2 == 0; });
  ReadRotary(config, model, model.head_depth, 150000,
             {{"rope_type", "yarn"},
              {"factor", 32},
              {"truncate", false},
              {"original_max_position_embeddings", 4096}});
}

struct Family {
  std::string_view name;
  void (*read)(ConfigFields&, Architecture&);
};
constexpr Family kFamilies[] = {
    {"llama", Llama},   {"mistral", Mistral}, {"qwen2", Qwen2},        {"qwen3", Qwen3},
    {"gpt2", Gpt2},     {"mixtral", Mixtral}, {"qwen3_moe", Qwen3Moe}, {"deepseek_v3", DeepSeekV3},
    {"gpt_oss", GptOss}};

void ReadFamily(ConfigFields& config, Architecture& model) {
  model.family = config.Text("model_type");
  const auto* family = std::ranges::find(kFamilies, model.family, &Family::name);
  if (family != std::end(kFamilies)) return family->read(config, model);
  std::vector<std::string> names;
  for (const Family& known : kFamilies) names.emplace_back(known.name);
  config.Refuse(
      "model_type",
      absl::StrCat("and Grapnel builds ", absl::StrJoin(names, ", "),
                   ". Export any other with `optimum-cli export onnx --model FOLDER OUT`, "
                   "or build it in PyTorch and call grapnel.from_torch(module, args)"));
}

void ReadType(ConfigFields& config, Architecture& model) {
  constexpr std::pair<std::string_view, DType> kTypes[] = {
      {"bfloat16", DType::kBf16}, {"float16", DType::kF16}, {"float32", DType::kF32}};
  const std::string field = config.Has("dtype") ? "dtype" : "torch_dtype",
                    name = config.Text(field, "auto");
  for (const auto& [spelling, dtype] : kTypes) {
    if (name != spelling && name != absl::StrCat("torch.", spelling)) continue;
    model.dtype = dtype;
    return;
  }
  if (name != "auto") config.Refuse(field, "and Grapnel knows bfloat16, float16 and float32");
}

// Configs collect notes from every tool that has touched them, so not every unknown field can be
// refused. One is if its name speaks of a part of the computation, and not of training or tooling.
bool MayChangeTheComputation(std::string_view field) {
  constexpr std::string_view kParts[] = {
      "activation", "alibi",    "attention", "attn",   "bias",     "cap",  "causal",     "clamp",
      "clip",       "_dim",     "embed",     "expert", "ffn",      "gate", "glu",        "head",
      "hidden",     "layer",    "logit",     "lora",   "mlp",      "moe",  "multiplier", "norm",
      "parallel",   "position", "qk",        "quant",  "residual", "rope", "rotary",     "rout",
      "scal",       "sink",     "spars",     "window", "encoder"};
  constexpr std::string_view kAsides[] = {
      "drop",     "loss",  "jitter", "output_", "flash", "implementation", "upcast",
      "summary_", "nextn", "mtp",    "version", "init",  "repeat",         "repetition"};
  const auto has_any = [&](std::span<const std::string_view> words) {
    return std::ranges::any_of(
        words, [&](std::string_view word) { return absl::StrContains(field, word); });
  };
  return has_any(kParts) && !has_any(kAsides) && !field.starts_with('_');
}

}  // namespace

absl::StatusOr<Architecture> Architecture::Parse(std::string_view config) {
  ASSIGN_OR_RETURN(const Json json, ParseJsonObject(config));
  absl::Status status;
  ConfigFields fields(json, status);
  Architecture model{.config = std::string(config)};
  ReadFamily(fields, model);
  RETURN_IF_ERROR(status);
  const bool has_dense_layers = !std::ranges::all_of(model.layers, &Layer::has_experts);
  if (model.is_gated)
    model.width =
        fields.Size("intermediate_size", has_dense_layers ? std::nullopt : std::optional(0));
  model.ties_head = fields.Flag("tie_word_embeddings", model.ties_head);
  ReadType(fields, model);
  model.storage = ReadStorage(fields, model.mixture.has_value());
  for (const std::string& name : fields.Texts("architectures")) {
    if (absl::StrContains(name, "For") && !name.ends_with("ForCausalLM"))
      fields.Refuse("architectures",
                    "and Grapnel builds only the model that predicts the next token");
  }
  for (const std::string& name : fields.UnreadNames()) {
    if (MayChangeTheComputation(name))
      fields.Refuse(name, absl::StrCat("and Grapnel does not know what that does to ", model.family,
                                       "; remove it if it changes nothing"));
  }
  RETURN_IF_ERROR(status);
  return model;
}

}  // namespace grapnel::huggingface
