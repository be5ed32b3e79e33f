#include "formats/dialects.h"

namespace grapnel {
namespace {

constexpr Dialect kOnnxDialect{.names_each_output = true,
                               .declares_inputs = true,
                               .lists_tensors_apart = true,
                               .takes_vector_flags = true,
                               .carries_invariants = false,
                               .fuses_epilogues = false,
                               .products_take_bias = true,
                               .has_oihw_filters = true,
                               .has_hard_swish = true,
                               // It is written as Clip, which ONNX Runtime lacks before opset 12.
                               .has_relu6_in_doubles = false,
                               .pads_any_window = true,
                               .dilates_any_filter = true};

constexpr Dialect kDecoderDialect{
    .declares_inputs = true, .has_standard_bodies = true, .is_written = false};

// Older TensorFlow, and TensorFlow without oneDNN, set the limits on padding and dilation.
constexpr Dialect TensorFlowDialect(bool has_signature) {
  return {.declares_inputs = has_signature,
          .has_input_keys = has_signature,
          .reads_dataset = [](std::string_view op) {
            return op.starts_with("QueueDequeue") || op.starts_with("IteratorGetNext");
          }};
}

}  // namespace

void SetFormat(Graph& graph, SourceFormat format) {
  graph.source.format = format;
  graph.source.dialect = format == SourceFormat::kOnnx ? kOnnxDialect
                         : format == SourceFormat::kHuggingFace
                             ? kDecoderDialect
                             : TensorFlowDialect(format == SourceFormat::kSavedModel);
}

}  // namespace grapnel
