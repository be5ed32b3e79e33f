#ifndef GRAPNEL_WORKFLOWS_MODEL_H_
#define GRAPNEL_WORKFLOWS_MODEL_H_

#include <functional>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <variant>
#include <vector>

#include "absl/status/statusor.h"
#include "formats/files.h"
#include "graph/editing/interface.h"
#include "kernels/backend.h"
#include "optimizers/host.h"
#include "optimizers/specialization/specialize.h"

// The calls behind the command line and the library. Like all C++ outside include/, they are
// internal.

namespace grapnel {

// By the name that a model gives to a size of its inputs.
using NamedSizeMap = std::map<std::string, int64_t>;

// Lines for the user about what was assumed.
using Notes = std::vector<std::string>;

// What a runtime that links Grapnel adds. A model keeps it through every later step.
struct Extensions {
  HostRules rules;
  std::shared_ptr<Backend> backend;
};

struct ModelRequest {
  std::string path;
  // A feed may give nothing but its name, a shape, or a value.
  std::vector<std::pair<std::string, std::variant<std::monostate, Shape, Tensor>>> feeds;
  // A number fills the tensor's whole shape.
  std::vector<std::pair<std::string, std::variant<double, Tensor>>> bindings;
  std::vector<std::string> fetches;
  std::string signature, tags;
  NamedSizeMap dims;
  std::optional<int64_t> trips;
  // kShapes reads no large weights, and kStep also leaves out what a MetaGraph only sets up.
  enum Use { kValues, kShapes, kStep } use = kValues;
  std::string page_title;
  std::optional<SharedBytes> bytes;              // With them, the path only names the format.
  std::map<std::string, SharedBytes> lent_data;  // As in ReadOptions.
  Extensions extensions;
  // Adds the feeds, bindings or fetches whose names can be told only beside the graph.
  std::function<absl::Status(Graph&, ModelRequest&)> complete;
};

struct ForwardModel;

struct Model {
  Graph graph;
  ShapeMap shapes;  // Of the feeds that gave a shape or a value.
  TensorMap values;
  int nodes = 0;  // As its format counts them.
  std::vector<std::string> data_files;
  ModelFormat format = ModelFormat::kStandard;
  Extensions extensions;
  std::vector<std::string> step_ends;  // The nodes that a price ends at, if not the outputs.
  NamedSizeMap dims;
  std::optional<int64_t> trips;      // That a price takes for a loop whose sizes do not give them.
  std::optional<int64_t> max_bytes;  // Values are computed twice if that is what it takes to fit.
  std::shared_ptr<const ForwardModel> forward;  // If it is a training step that was just derived.

  FileSummary file;        // If it was loaded only for its shapes.
  std::string page_title;  // Empty unless its reports are to have a page.
  std::string layout;      // Of the cards that it is priced on; see layouts.h.
  // Tensors that are not the file's own, but lie inside one of its ops, as a Conv's before its
  // bias.
  std::shared_ptr<const std::set<std::string>> inner_tensors;

  Model Clone() const {
    return {graph.Clone(), shapes,     values, nodes,        data_files, format,
            extensions,    step_ends,  dims,   trips,        max_bytes,  forward,
            file,          page_title, layout, inner_tensors};
  }
};

absl::StatusOr<Node*> InputNamed(const Graph& graph, std::string name);
// NumPy has no quantized type, so int8 stands for it. Likewise f32 is rounded to bf16.
absl::StatusOr<Tensor> AsInputType(const Node& input, const Tensor& tensor);
// Gives an input a shape, or a value too.
absl::Status SetFeed(Model& model, std::string name,
                     const std::variant<std::monostate, Shape, Tensor>& given);

// Whether the feeds' shapes and the named sizes suit the graph, and each other.
absl::Status CheckFeeds(const Model& model);

absl::StatusOr<Model> LoadModel(ModelRequest request, Notes& notes);

}  // namespace grapnel

#endif  // GRAPNEL_WORKFLOWS_MODEL_H_
