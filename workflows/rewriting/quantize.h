#ifndef GRAPNEL_WORKFLOWS_REWRITING_QUANTIZE_H_
#define GRAPNEL_WORKFLOWS_REWRITING_QUANTIZE_H_

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "optimizers/quantization/layers.h"
#include "workflows/execute.h"
#include "workflows/model.h"

// Unlike the optimizer, this changes results. So it is a command of its own, and measures by how
// much.

namespace grapnel {

struct QuantizeOptions {
  static constexpr double kDefaultMaxError = 0.1;

  std::optional<TensorMap> data;  // See samples.h.
  WeightFormat weights;
  // Beside 8-bit weights and with data, each gets a range. Otherwise Grapnel's own format lets
  // matmuls round them in blocks as they run.
  bool quantizes_activations = true;
  // Gives standard ONNX weights of up to 127 beside quantized activations, and not 64. Their
  // products then saturate in other runtimes, on a processor without VNNI.
  bool uses_full_range = false;
  std::optional<double> max_error;
  std::optional<int64_t> file_bytes;  // Of the model's files, if it came from any.
  bool measures_each_layer = false;   // Alone, which takes a run of the whole model for each.
  Target target = Target::kStandard;
  Device device;
  int threads = 1;
  std::function<void(std::string_view stage, int64_t done, int64_t total)> progress;
};

struct LayerChoice {
  std::string name, op;
  std::string arithmetic;  // As in "int8", "int8 weights" or "fp32".
  bool is_quantized = false;
  std::string reason;  // Why not.
  double float_us = 0, saving_us = 0;
  std::optional<double> error;  // Of the outputs, with this layer alone quantized.
};

struct QuantizedModel {
  Graph graph;             // The model's own, if no layer is quantized.
  std::string arithmetic;  // As in "int8" or "int4 weights".
  std::vector<LayerChoice> layers;
  ShapeMap priced_shapes;
  double float_us = 0, quantized_us = 0;
  int64_t float_weight_bytes = 0, quantized_weight_bytes = 0;
  // See output_error.h. It is measured on runs that had no part in the ranges.
  std::optional<double> error;
  int64_t range_runs = 0, held_out_runs = 0;
};

absl::StatusOr<QuantizedModel> QuantizeModel(Model model, const QuantizeOptions& options,
                                             Notes& notes);

}  // namespace grapnel

#endif  // GRAPNEL_WORKFLOWS_REWRITING_QUANTIZE_H_
