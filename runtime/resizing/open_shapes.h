#ifndef GRAPNEL_RUNTIME_RESIZING_OPEN_SHAPES_H_
#define GRAPNEL_RUNTIME_RESIZING_OPEN_SHAPES_H_

#include <map>
#include <string>
#include <vector>

#include "optimizers/specialization/specialize.h"

namespace grapnel {

// The input shapes of several runs, as one set of shapes with symbols. Sizes that have changed by
// the same amounts in every run share a symbol:
//
//     token [1,1]   past [1,4,7,64]   mask [1,8]
//     token [1,1]   past [1,4,9,64]   mask [1,10]    ->    [1,1]   [1,4,n,64]   [1,n+1]
//
// A size of 0 or 1 is never open, since ops skip the first and broadcast the second.
class OpenShapes {
 public:
  explicit OpenShapes(const ShapeMap& first);  // All shapes that are passed here are static.

  // Whether they are of the same inputs and ranks as the first run's, with its zeros and ones.
  bool IsRelated(const ShapeMap& shapes) const;
  // Whether the symbols can stand for these shapes, which may leave out some inputs.
  bool Takes(const ShapeMap& shapes) const;
  // For related shapes: opens as little more as it must to take them too.
  OpenShapes Widened(const ShapeMap& shapes) const;

  const ShapeMap& first() const { return first_; }
  const ShapeMap& with_symbols() const { return with_symbols_; }

 private:
  static constexpr int kFixed = -1;

  ShapeMap first_, with_symbols_;
  std::map<std::string, std::vector<int>> symbols_;  // For each axis of each input.
  int symbol_count_ = 0;
};

}  // namespace grapnel

#endif  // GRAPNEL_RUNTIME_RESIZING_OPEN_SHAPES_H_
