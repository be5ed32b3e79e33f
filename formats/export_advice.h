#ifndef GRAPNEL_FORMATS_EXPORT_ADVICE_H_
#define GRAPNEL_FORMATS_EXPORT_ADVICE_H_

#include <string>

namespace grapnel {

// How to make a model that Grapnel reads from one that it does not, going by the path's name.
// Empty for a name that tells nothing.
std::string ExportAdvice(const std::string& path);

}  // namespace grapnel

#endif  // GRAPNEL_FORMATS_EXPORT_ADVICE_H_
