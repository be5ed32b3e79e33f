#ifndef GRAPNEL_TESTS_SUPPORT_TEXT_GRAPH_H_
#define GRAPNEL_TESTS_SUPPORT_TEXT_GRAPH_H_

#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "graph/graph.h"

// Graphs as text, so that a test is a line or two.
//
//   x = f32[?,8,8,3]; y = conv{padding=same}(x, #f32[3,3,3,4]); relu(add(y, 0.5)); y
//
// A type is an input. #type is a constant of signed random values, +type one of positive values,
// and type{1,2} lists them, repeating the last. A bare number is an f32 scalar, and <1,2> an i32
// vector. An operand may be `name:1`, or `^name` for a control edge. Statements without a name are
// outputs.

namespace grapnel::testing {

absl::StatusOr<Graph> TryParse(std::string_view text);
Graph Parse(std::string_view text);  // Throws, which fails the test.

// The outputs as nested calls, with # for each constant: "conv+bias+relu(x, #, #); x".
std::string Expression(const Graph& graph);

}  // namespace grapnel::testing

#endif  // GRAPNEL_TESTS_SUPPORT_TEXT_GRAPH_H_
