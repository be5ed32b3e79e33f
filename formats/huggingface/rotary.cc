#include <algorithm>
#include <cmath>
#include <numbers>

#include "formats/huggingface/config_parts.h"

// Pair i of a row of d numbers turns by theta^(-2i/d) radians for each position. A model reaches
// past the context that it was trained on by slowing pairs down by a factor. `linear` slows them
// all. `llama3` and `yarn` slow those that make few turns within that context, leave those that
// make many, and blend between: the first along the number of turns, and the second along i.

namespace grapnel::huggingface {
namespace {

constexpr double kTurn = 2 * std::numbers::pi;

// `kept` is 1 for a pair that stays as it is, and 0 for one that is slowed by the whole factor.
double Slowed(double frequency, double factor, double kept) {
  kept = std::clamp(kept, 0.0, 1.0);
  return frequency * (kept + (1 - kept) / factor);
}

void ScaleAsLlama3(ConfigFields& rope, double context, Architecture& model) {
  const double factor = rope.Positive("factor"), few = rope.Positive("low_freq_factor"),
               many = rope.Positive("high_freq_factor");
  if (many < few) return rope.Refuse("high_freq_factor", "which is below low_freq_factor");
  for (double& frequency : model.frequencies) {
    const double turns = context * frequency / kTurn;
    frequency = Slowed(frequency, factor, (turns - few) / std::max(many - few, 1e-30));
  }
}

// Slower turns flatten the scores, and YaRN (arXiv 2309.00071) sharpens them again by this much.
double YarnSharpening(double factor, double weight) {
  return factor > 1 ? 1 + 0.1 * weight * std::log(factor) : 1;
}

void ScaleAsYarn(ConfigFields& rope, double context, double theta, Architecture& model) {
  const double factor = rope.Positive("factor", static_cast<double>(model.max_positions) / context);
  const auto pairs = static_cast<double>(model.frequencies.size());
  const auto pair_with_turns = [&](double turns) {
    return pairs * std::log(context / (turns * kTurn)) / std::log(theta);
  };
  double first = pair_with_turns(rope.Positive("beta_fast", 32)),
         last = pair_with_turns(rope.Positive("beta_slow", 1));
  if (rope.Flag("truncate", true)) first = std::floor(first), last = std::ceil(last);
  first = std::max(first, 0.0), last = std::min(last, 2 * pairs - 1);
  const double span = last == first ? 0.001 : last - first;
  for (double pair = 0; double& frequency : model.frequencies)
    frequency = Slowed(frequency, factor, 1 - (pair++ - first) / span);

  // DeepSeek sharpens whole scores, and not only the parts that turn.
  const double of_turned = rope.Number("mscale", 0), of_all = rope.Number("mscale_all_dim", 0);
  const double whole = YarnSharpening(factor, of_all);
  model.rotary_scale = rope.Positive(
      "attention_factor", of_turned > 0 && of_all > 0 ? YarnSharpening(factor, of_turned) / whole
                                                      : YarnSharpening(factor, 1));
  if (!model.latents) return;
  for (Architecture::Layer& layer : model.layers) layer.attention_scale *= whole * whole;
}

}  // namespace

void ReadRotary(ConfigFields& config, Architecture& model, int64_t depth, double theta,
                const Json& scaling) {
  // transformers 4 writes rope_theta and rope_scaling, and 5 puts both in rope_parameters.
  ConfigFields rope = config.Nested("rope_parameters");
  if (const ConfigFields older = config.Nested("rope_scaling"); !older.empty()) rope = older;
  absl::Status of_defaults;
  if (rope.empty()) rope = ConfigFields(scaling, of_defaults);
  const std::string theta_field = "rope_theta";
  theta = rope.Positive(theta_field, config.Positive(theta_field, theta));
  if (theta <= 1)
    return (rope.Has(theta_field) ? rope : config).Refuse(theta_field, "but must be above 1");
  for (ConfigFields* fields : {&config, &rope}) fields->Expect("partial_rotary_factor", 1);
  if (depth % 2 != 0)
    return config.Refuse(model.latents ? "qk_rope_head_dim" : "head_dim",
                         "and an odd number cannot be turned in pairs");
  for (int64_t i = 0; i < depth; i += 2)
    model.frequencies.push_back(
        std::pow(theta, -static_cast<double>(i) / static_cast<double>(depth)));

  const std::string context_field = "original_max_position_embeddings";
  const auto context = static_cast<double>(config.Size(
      context_field, rope.Size(context_field, model.max_positions, 1, INT32_MAX), 1, INT32_MAX));
  const std::string type_field = rope.Either("rope_type", "type"),
                    type = rope.Text(type_field, "default");
  if (type == "linear") {
    const double factor = rope.Positive("factor");
    for (double& frequency : model.frequencies) frequency /= factor;
  } else if (type == "llama3") {
    ScaleAsLlama3(rope, context, model);
  } else if (type == "yarn") {
    ScaleAsYarn(rope, context, theta, model);
  } else if (type != "default") {
    rope.Refuse(type_field, "and Grapnel knows default, linear, llama3 and yarn");
  }
  for (const std::string& name : rope.UnreadNames()) {
    if (name != "finetuned") rope.Refuse(name, "and Grapnel does not know what that does");
  }
}

}  // namespace grapnel::huggingface
