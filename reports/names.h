#ifndef GRAPNEL_REPORTS_NAMES_H_
#define GRAPNEL_REPORTS_NAMES_H_

#include <string>
#include <vector>

// Names that fit a table's column.

namespace grapnel {

// A long name loses its middle, since its ends tell the layer and the op.
std::string Shortened(const std::string& name);
// For names that are listed together. A long one loses the parts of its path that tell it least
// from the others, so "/model/layers.2/blocks/blocks.0/mlp/fc1" may read
// ".../layers.2/.../blocks.0/mlp/fc1".
std::vector<std::string> ShortenedApart(const std::vector<std::string>& names);
// The same for one column of a table, below its heading.
void ShortenColumn(std::vector<std::vector<std::string>>& rows, size_t column);

}  // namespace grapnel

#endif  // GRAPNEL_REPORTS_NAMES_H_
