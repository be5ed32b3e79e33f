#ifndef GRAPNEL_FORMATS_MODEL_FILE_H_
#define GRAPNEL_FORMATS_MODEL_FILE_H_

#include <map>
#include <string>
#include <vector>

#include "base/file.h"
#include "graph/custom_op.h"
#include "graph/graph.h"

// What each format's reader and writer take and give.

namespace grapnel {

struct ReadOptions {
  std::string signature;   // Of a SavedModel. By default, serving_default or the only one.
  bool step_only = false;  // Reads only the nodes that a MetaGraph's `step_ends` need.
  bool checks_large_weights = true;
  CustomOps custom_ops;
  std::string tags;  // Of a SavedModel's MetaGraph, with commas between. By default, serve.
  bool summarizes = false;
  std::map<std::string, SharedBytes> lent_data;  // ONNX's external data, by its location.
};

// A file in its own format's words.
struct FileSummary {
  struct Count {
    int in_graph = 0, in_bodies = 0;
  };
  std::string format, producer;
  std::map<std::string, int64_t> opsets;
  std::map<std::string, Count> ops;
};

struct ModelFile {
  Graph graph;
  int nodes = 0;  // As the format counts them, where that is not as the graph does.
  std::vector<std::string> notes;
  std::vector<std::string> data_files;  // Those beside the model that hold its weights.
  bool is_native = false;
  // Of a MetaGraph: the nodes that one step runs, which leaves out initializers and savers.
  std::vector<std::string> step_ends;
  FileSummary summary;  // If it was asked for.
};

struct WrittenModel {
  int nodes = 0;
  // For each tensor of the loaded model that survives, its name in the written one.
  std::map<std::string, std::string> names;
  std::vector<std::string> notes;
  std::vector<FileContents> files;
};

// For a format that names tensors as the graph does.
WrittenModel Describe(const Graph& written);

}  // namespace grapnel

#endif  // GRAPNEL_FORMATS_MODEL_FILE_H_
