#ifndef GRAPNEL_WORKFLOWS_SIZES_SIZE_PATTERN_H_
#define GRAPNEL_WORKFLOWS_SIZES_SIZE_PATTERN_H_

#include <string>
#include <string_view>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "base/arithmetic.h"

namespace grapnel {

// One number of a request: a named size, or an axis of a feed.
struct GivenSize {
  int64_t value = 0;
  int axis = 0;
  std::string_view name;  // Empty if the model gives it none.
  bool is_open = false;   // Whether the model leaves it to the request.
};

// Which of a request's numbers can change, and which must change together. A decoder may be fed
//
//   ids [8, 40]   mask [8, 340]   keys [8, 12, 300, 64]
//
// which are three variables: ids [a, b], mask [a, b + c] and keys [a, 12, c, 64]. Files seldom say
// so, and it is read from the numbers. A coincidence only makes a pattern that fewer requests
// share.
class SizePattern {
 public:
  SizePattern(const std::vector<GivenSize>& given, bool varies_only_batch);

  const Ints& variables() const { return variables_; }  // Their values in this request.
  const Ints& least() const { return least_; }          // The least that each would be.
  // The request's numbers at other values of the variables.
  Ints NumbersAt(const Ints& variables) const;
  // Equal patterns append the same.
  void AppendKey(std::string& key) const;

 private:
  struct Sum {
    int64_t fixed = 0;
    absl::InlinedVector<int, 2> variables;
  };

  Ints variables_, least_;
  std::vector<Sum> numbers_;
};

}  // namespace grapnel

#endif  // GRAPNEL_WORKFLOWS_SIZES_SIZE_PATTERN_H_
