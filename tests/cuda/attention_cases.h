#ifndef GRAPNEL_TESTS_CUDA_ATTENTION_CASES_H_
#define GRAPNEL_TESTS_CUDA_ATTENTION_CASES_H_

#include "absl/strings/str_format.h"
#include "tests/support/harness.h"

namespace grapnel::testing {

// Fused attention in which `group` heads share their keys. `scores` is written in s, mask and
// flags.
inline Graph AttentionOf(int queries, int keys, int group, std::string_view scores) {
  Graph graph = Parse(absl::StrFormat(
      "q = f32[2,%1$d,3,%3$d,64]; k = f32[2,%2$d,3,1,64]; v = f32[2,%2$d,3,1,64];"
      "mask = f32[2,1,1,%1$d,%2$d]; flags = bool[%1$d,%2$d];"
      "s = matmul(mul(transpose(q, <0,2,3,1,4>), 0.125), transpose(k, <0,2,3,4,1>));"
      "transpose(matmul(softmax(%4$s), transpose(v, <0,2,3,1,4>)), <0,3,1,2,4>)",
      queries, keys, group, scores));
  EXPECT_TRUE(RunPipeline(graph, {Target::kCpu, VectorDevice()}).ok());
  return graph;
}

// The same graph, giving the gradients of its last composite instead.
inline Graph WithGradient(Graph graph) {
  const Node& forward = *graph.NodesOf<op::Composite>().back();
  std::vector<Value*> operands = forward.inputs();
  operands.push_back(
      graph.Add("dy", op::Input{"dy", forward.output()->facts.type}).value()->output());
  const Node* gradient =
      graph.Add("gradient", op::AttentionGrad{forward.As<op::Composite>()->steps}, operands)
          .value();
  graph.RemoveIfUnused(graph.NodesOf<op::Output>()[0]);
  for (int i = 0; i < gradient->output_count(); ++i)
    EXPECT_EQ(AddOutput(graph, absl::StrCat("d", i), gradient->output(i)), absl::OkStatus());
  return graph;
}

}  // namespace grapnel::testing

#endif  // GRAPNEL_TESTS_CUDA_ATTENTION_CASES_H_
