#include "formats/huggingface/decoder.h"

#include "base/status.h"
#include "base/text.h"
#include "formats/huggingface/decoder_parts.h"

namespace grapnel::huggingface {
namespace {

Expr Embedding(ModuleWriter& writer, std::string_view module, int64_t rows, Expr ids) {
  writer.Enter(std::string(module));
  return writer.Matrix(absl::StrCat(module, ".weight"), {rows, writer.model.hidden})
      .Then(op::Gather{}, {ids, writer.Index(0)})
      .As(DType::kF32);
}

Expr DenseNetwork(ModuleWriter& writer, const std::string& module, Expr x, int64_t width) {
  const Architecture& model = writer.model;
  const auto linear = [&](std::string_view part, Expr from, int64_t outputs) {
    return writer.Linear(absl::StrCat(module, ".", part), from, outputs, model.mlp_bias);
  };
  Expr inner =
      linear(model.is_gated ? "gate_proj" : model.names.up, x, width).Map(model.activation);
  if (model.is_gated) inner = inner * linear(model.names.up, x, width);
  return linear(model.names.down, inner, model.hidden);
}

Expr MixtureOfExperts(ModuleWriter& writer, const std::string& layer, Expr x) {
  const Architecture::Mixture& mixture = *writer.model.mixture;
  const int64_t count = mixture.experts, hidden = writer.model.hidden, width = mixture.width;
  const std::string router = absl::StrCat(layer, ".", writer.model.names.router),
                    experts = layer + ".mlp.experts";
  Values scores = {writer.Linear(router, x, count, mixture.form.biases)};
  if (mixture.route.biased)
    scores.push_back(writer.Vector(router + ".e_score_correction_bias", {count}));
  const Values picked = writer.build().AddAll(mixture.route, scores, 2);

  writer.Enter(experts);
  Values operands = {picked[1], picked[0]}, biases;
  for (const std::string_view part : {"gate_proj", "up_proj", "down_proj"}) {
    const std::string name = absl::StrCat(experts, ".", part);
    const Ints dims = part == "down_proj" ? Ints{count, hidden, width} : Ints{count, width, hidden};
    operands.push_back(writer.Matrix(name, dims).As(DType::kF32));
    if (mixture.form.biases) biases.push_back(writer.Vector(name + "_bias", {count, dims[1]}));
  }
  operands.insert(operands.end(), biases.begin(), biases.end());
  const Expr y = x.Then(mixture.form, operands);
  if (mixture.shared_width == 0) return y;
  return y + DenseNetwork(writer, layer + ".mlp.shared_experts", x, mixture.shared_width);
}

Expr DecoderLayer(ModuleWriter& writer, AttentionWriter& attention, int64_t number, Expr x) {
  const Architecture& model = writer.model;
  const std::string layer = absl::StrCat(model.names.layers, ".", number);
  const auto module = [&](std::string_view part) { return absl::StrCat(layer, ".", part); };
  Expr added = writer.Norm(module(model.names.attention_norm), x, model.epsilon);
  x = x + attention.Attention(module(model.names.attention), number, added);
  added = writer.Norm(module(model.names.mlp_norm), x, model.epsilon);
  return x + (model.layers[number].has_experts
                  ? MixtureOfExperts(writer, layer, added)
                  : DenseNetwork(writer, module("mlp"), added, model.width));
}

}  // namespace

absl::StatusOr<Graph> BuildDecoder(const Architecture& architecture, const DecoderOptions& options,
                                   const WeightSource& source) {
  const PartNames& names = architecture.names;
  ModuleWriter writer(architecture, options, source);
  const Expr ids = writer.Input("input_ids", {DType::kI64, Shape::OfRank(2)}, "batch,sequence");
  AttentionWriter attention(writer, ids);
  Expr x = Embedding(writer, names.embedding, architecture.vocabulary, ids);
  if (!names.positions.empty())
    x = x + Embedding(writer, names.positions, architecture.max_positions, attention.positions());
  for (int64_t layer = 0; layer < std::ssize(architecture.layers); ++layer)
    x = DecoderLayer(writer, attention, layer, x);
  writer.Enter(std::string(names.last_norm));
  if (options.gives_last_logits) x = x.Slice(1, -1, INT32_MAX);
  if (options.has_optional_inputs && !options.gives_last_logits) {
    const Expr kept = writer.Input("logits_to_keep", {DType::kI64, Shape::OfRank(1)}, "",
                                   writer.build().Iota(ids.Size(1)));
    x = x.Then(op::Gather{.wraps = true}, {kept, writer.Index(1)});
  }
  x = writer.Norm(std::string(names.last_norm), x, architecture.epsilon);
  writer.Enter("lm_head");
  const Expr head =
      writer.Matrix(absl::StrCat(architecture.ties_head ? names.embedding : "lm_head", ".weight"),
                    {architecture.vocabulary, architecture.hidden});
  writer.Output("logits", x.MatMul(head.As(DType::kF32), /*transposes_other=*/true));
  return std::move(writer).Finish();
}

bool IsDecoder(const Graph& graph) { return graph.source.format == SourceFormat::kHuggingFace; }

absl::StatusOr<Architecture> ArchitectureOf(const Graph& decoder) {
  if (!IsDecoder(decoder)) return Invalid("it did not come from a Hugging Face folder or config");
  return Architecture::Parse(std::string(decoder.source.header));
}

absl::StatusOr<Graph> RebuildDecoder(const Graph& decoder, const DecoderOptions& options) {
  ASSIGN_OR_RETURN(Architecture architecture, ArchitectureOf(decoder));
  architecture.storage = decoder.source.storage;
  if (decoder.Find("lm_head.weight") != nullptr) architecture.ties_head = false;
  const auto own = [&](const std::string& name, const Ints& dims) -> absl::StatusOr<Tensor> {
    const Node* node = decoder.Find(name);
    const auto* constant = node != nullptr ? node->As<op::Constant>() : nullptr;
    if (constant == nullptr || constant->value.dims() != dims || !IsFloat(constant->value.dtype()))
      return Invalid("its weight ", Quoted(name), " has been rewritten; pass the original folder");
    return constant->value;
  };
  const std::string& missing = decoder.source.missing_weights;
  ASSIGN_OR_RETURN(Graph graph, BuildDecoder(architecture, options,
                                             missing.empty() ? WeightSource(own) : nullptr));
  graph.source.missing_weights = missing;
  return graph;
}

}  // namespace grapnel::huggingface
