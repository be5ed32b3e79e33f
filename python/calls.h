#ifndef GRAPNEL_PYTHON_CALLS_H_
#define GRAPNEL_PYTHON_CALLS_H_

#include <stdexcept>
#include <string>

#include "grapnel/grapnel.h"
#include "nanobind/nanobind.h"

// What the parts of grapnel._core share.

namespace grapnel {

namespace nb = nanobind;

using Unlocked = nb::call_guard<nb::gil_scoped_release>;

struct Failure : std::runtime_error {
  explicit Failure(const Status& status)
      : std::runtime_error(status.message()), code(status.code()) {}
  grapnel_code code;
};

inline void Check(const Status& status) {
  if (!status.ok()) throw Failure(status);
}

template <typename T>
T Must(Result<T> result) {
  Check(result.status());
  return *std::move(result);
}

// A file's names need not be UTF-8.
inline nb::str Decoded(const std::string& text) {
  return nb::steal<nb::str>(
      PyUnicode_DecodeUTF8(text.data(), std::ssize(text), "backslashreplace"));
}

void BindSession(nb::module_& module);

}  // namespace grapnel

#endif  // GRAPNEL_PYTHON_CALLS_H_
