#ifndef GRAPNEL_GRAPH_TEXT_H_
#define GRAPNEL_GRAPH_TEXT_H_

#include <string>

#include "graph/graph.h"

namespace grapnel {

// One line for people: name = op(operands) attribute=value ... : types
std::string ToString(const Node& node);

}  // namespace grapnel

#endif  // GRAPNEL_GRAPH_TEXT_H_
