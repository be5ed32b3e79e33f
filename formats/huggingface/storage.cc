#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "formats/huggingface/config_parts.h"

// Each quantizer describes its checkpoint in words of its own. A price needs only the format of the
// experts, that of the other layers, and that of the cache.

namespace grapnel::huggingface {
namespace {

NarrowFormat FormatOfBits(ConfigFields& fields, const std::string& name, bool is_float,
                          bool in_blocks = false) {
  using enum NarrowFormat;
  const int64_t bits = fields.Size(name);
  if (bits == 4) return is_float ? kFp4 : kInt4;
  if (bits != 8) fields.Refuse(name, "and Grapnel prices weights of 4 and 8 bits");
  return !is_float ? kInt8 : in_blocks ? kFp8Blocks : kFp8;
}

// NVIDIA's Model Optimizer names an algorithm, such as W4A8_AWQ.
NarrowFormat FormatOfAlgorithm(ConfigFields& fields, const std::string& otherwise) {
  using enum NarrowFormat;
  constexpr std::pair<std::string_view, NarrowFormat> kParts[] = {{"FP4", kFp4},
                                                                  {"AWQ", kInt4},
                                                                  {"INT4", kInt4},
                                                                  {"FP8_PB", kFp8Blocks},
                                                                  {"FP8_BLOCK", kFp8Blocks},
                                                                  {"FP8", kFp8},
                                                                  {"INT8", kInt8},
                                                                  {"W8A", kInt8}};
  const std::string algorithm = absl::AsciiStrToUpper(fields.Text("quant_algo", otherwise));
  for (const auto& [part, format] : kParts) {
    if (absl::StrContains(algorithm, part)) return format;
  }
  fields.Refuse("quant_algo", "and Grapnel prices fp8, fp4, int8 and int4");
  return kWide;
}

bool AnyHas(const std::vector<std::string>& patterns, bool (*test)(std::string_view)) {
  return std::ranges::any_of(patterns, test);
}

// In compressed-tensors, each group of layers has a format. One for the experts overrides the rest.
Storage StorageOfGroups(ConfigFields groups) {
  Storage storage;
  std::optional<NarrowFormat> of_experts;
  for (const std::string& name : groups.Names()) {
    ConfigFields group = groups.Nested(name), weights = group.Nested("weights");
    if (weights.empty()) continue;
    const NarrowFormat format =
        FormatOfBits(weights, "num_bits", weights.Text("type", "int") == "float",
                     weights.Text("strategy", "") == "block");
    if (AnyHas(group.Texts("targets"),
               [](std::string_view target) { return absl::StrContains(target, "expert"); })) {
      of_experts = format;
    } else {
      storage.linear = format;
    }
  }
  storage.experts = of_experts.value_or(storage.linear);
  return storage;
}

Storage StorageOfWeights(ConfigFields& fields) {
  using enum NarrowFormat;
  const auto all = [](NarrowFormat format) { return Storage{format, format}; };
  const std::string method = absl::AsciiStrToLower(
      fields.Text("quant_method", fields.Has("quant_algo") ? "modelopt" : ""));
  if (method == "fp8" || method == "fbgemm_fp8")
    return all(fields.Has("weight_block_size") ? kFp8Blocks : kFp8);
  if (method == "awq" || method == "gptq")
    return all(FormatOfBits(fields, fields.Either("bits", "w_bit"), /*is_float=*/false));
  if (method == "mxfp4") return {.experts = kFp4};
  if (method.starts_with("modelopt") || method == "nvfp4")
    return all(FormatOfAlgorithm(fields, method));
  if (method == "compressed-tensors") return StorageOfGroups(fields.Nested("config_groups"));
  fields.Refuse("quant_method",
                "and Grapnel knows fp8, awq, gptq, mxfp4, nvfp4, modelopt and compressed-tensors");
  return {};
}

}  // namespace

Storage ReadStorage(ConfigFields& config, bool has_experts) {
  ConfigFields fields = config.Nested(config.Either("quantization_config", "compression_config"));
  if (fields.empty()) return {};
  Storage storage = StorageOfWeights(fields);
  // A mixture is often quantized only in its experts, which are nearly all of its weights.
  const auto names_attention = [](std::string_view module) {
    return absl::StrContains(module, "self_attn") && !absl::StrContains(module, "norm");
  };
  for (const char* list :
       {"ignore", "exclude_modules", "modules_to_not_convert", "ignored_layers"}) {
    if (has_experts && AnyHas(fields.Texts(list), names_attention))
      storage.linear = NarrowFormat::kWide;
  }
  storage.fp8_cache = fields.Has("kv_cache_scheme") || fields.Has("kv_cache_quant_algo");
  return storage;
}

}  // namespace grapnel::huggingface
