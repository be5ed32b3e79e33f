#include "reports/quantization.h"

#include <algorithm>
#include <map>

#include "absl/strings/str_format.h"
#include "base/status.h"
#include "base/text.h"
#include "reports/page/html.h"

namespace grapnel {
namespace {

int64_t QuantizedLayers(const QuantizedModel& result) {
  return std::ranges::count(result.layers, true, &LayerChoice::is_quantized);
}
Json ErrorJson(const std::optional<double>& error) { return error ? Json(*error) : Json(); }
std::string ErrorText(const std::optional<double>& error) {
  return error ? absl::StrFormat("%.2g", *error) : "";
}

// A line for each way in which layers are not what the summary says.
std::string Exceptions(const QuantizedModel& result) {
  std::map<std::string, int> counts;
  for (const LayerChoice& layer : result.layers) {
    if (!layer.is_quantized) {
      ++counts["left out: " + layer.reason];
    } else if (layer.arithmetic != result.arithmetic) {
      ++counts["with only " + layer.arithmetic + ": it lies in a loop or a branch"];
    }
  }
  std::string text;
  for (const auto& [why, count] : counts) absl::StrAppend(&text, "  ", count, " ", why, "\n");
  return text;
}

}  // namespace

Json QuantizationJson(const QuantizedModel& result) {
  Json layers = Json::array();
  for (const LayerChoice& layer : result.layers) {
    layers.push_back({{"name", layer.name},
                      {"op", layer.op},
                      {"arithmetic", layer.arithmetic},
                      {"reason", layer.reason},
                      {"float_us", layer.float_us},
                      {"saving_us", layer.saving_us},
                      {"error", ErrorJson(layer.error)}});
  }
  return {{"arithmetic", result.arithmetic},
          {"quantized_layers", QuantizedLayers(result)},
          {"before_us", result.float_us},
          {"after_us", result.quantized_us},
          {"weight_bytes_before", result.float_weight_bytes},
          {"weight_bytes_after", result.quantized_weight_bytes},
          {"error", ErrorJson(result.error)},
          {"range_runs", result.range_runs},
          {"held_out_runs", result.held_out_runs},
          {"layers", std::move(layers)}};
}

absl::StatusOr<absl::Cord> QuantizationHtml(const Model& model, const QuantizedModel& result,
                                            const Device& device, const ExecutionOptions& execution,
                                            const Notes& notes) {
  Model quantized = model.Clone();
  quantized.graph = result.graph.Clone();
  quantized.shapes = result.priced_shapes;
  Notes repeated;
  ASSIGN_OR_RETURN(const PricedModel priced,
                   PriceModel(std::move(quantized), device, execution, repeated));
  const LoadedOutline before(model);
  Page page = PageOf("quantize", before, priced, notes);
  page.figures = {
      {"in fp32", Microseconds(result.float_us)},
      result.error
          ? std::pair(absl::StrCat("error, in standard deviations, on ",
                                   Counted(result.held_out_runs, "held-out run", "held-out runs")),
                      ErrorText(result.error))
          : std::pair<std::string, std::string>("error; --data measures it", "not measured"),
      {absl::StrCat("layers have ", result.arithmetic),
       absl::StrCat(QuantizedLayers(result), " of ", result.layers.size())}};
  page.quantized_layers = QuantizationJson(result)["layers"];
  return HtmlPage(page);
}

std::string QuantizationText(const QuantizedModel& result, const std::string& path, bool explain) {
  std::vector<std::vector<std::string>> rows = {
      {"in fp32", "saving", "error", "arithmetic", "op", "layer", ""}};
  for (const LayerChoice& layer : result.layers) {
    rows.push_back({Microseconds(layer.float_us),
                    (layer.saving_us < 0 ? "-" : "") + Microseconds(std::abs(layer.saving_us)),
                    ErrorText(layer.error), layer.arithmetic, layer.op, layer.name, layer.reason});
  }
  return absl::StrCat(explain ? Table("rrrllll", rows) + "\n" : "", "wrote ", Printable(path), ": ",
                      QuantizedLayers(result), " of ", result.layers.size(), " layers have ",
                      result.arithmetic, "\n", Exceptions(result), "predicted time ",
                      Microseconds(result.float_us), " -> ", Microseconds(result.quantized_us),
                      ", weights ", Bytes(result.float_weight_bytes), " -> ",
                      Bytes(result.quantized_weight_bytes), "\n",
                      result.error ? absl::StrCat("the outputs' error is ", ErrorText(result.error),
                                                  " of their worst part's standard deviation, on ",
                                                  result.held_out_runs, " held-out runs\n")
                                   : "the error was not measured; --data FILE.npz does that\n");
}

}  // namespace grapnel
