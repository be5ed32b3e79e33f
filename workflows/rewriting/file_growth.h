#ifndef GRAPNEL_WORKFLOWS_REWRITING_FILE_GROWTH_H_
#define GRAPNEL_WORKFLOWS_REWRITING_FILE_GROWTH_H_

#include "formats/files.h"
#include "optimizers/pipeline.h"

// For a command whose result must be no larger than its input.

namespace grapnel {

// What the graph takes on disk. Past what one file can hold, this is the bytes of its weights.
int64_t BytesOnDisk(const Graph& graph, ModelFormat format);

// As RunPipeline(), but weights that several nodes share are not copied to be folded.
absl::Status RunPipelineWithoutCopies(Graph& graph, const PipelineOptions& options);

}  // namespace grapnel

#endif  // GRAPNEL_WORKFLOWS_REWRITING_FILE_GROWTH_H_
