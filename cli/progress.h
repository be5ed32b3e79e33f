#ifndef GRAPNEL_CLI_PROGRESS_H_
#define GRAPNEL_CLI_PROGRESS_H_

#include <unistd.h>

#include <iostream>
#include <string>
#include <string_view>

#include "absl/strings/str_format.h"

namespace grapnel::cli {

// One line on a terminal, which is wiped at the end. A pipe or a log gets nothing.
class ProgressBar {
 public:
  ProgressBar() = default;
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;
  ~ProgressBar() { Draw(""); }

  // For work whose length is not known.
  void Show(std::string_view stage) { Draw(std::string(stage) + "..."); }
  void Show(std::string_view stage, double share) {
    constexpr int kWidth = 30;
    const auto filled = static_cast<int>(share * kWidth);
    Draw(absl::StrFormat("[%-*s] %3d%% %s", kWidth, std::string(filled, '#'), 100 * filled / kWidth,
                         stage));
  }

 private:
  void Draw(const std::string& line) {
    if (is_terminal_ && line != drawn_) std::cerr << "\r\033[K" << (drawn_ = line) << std::flush;
  }

  bool is_terminal_ = isatty(STDERR_FILENO) != 0;
  std::string drawn_;
};

}  // namespace grapnel::cli

#endif  // GRAPNEL_CLI_PROGRESS_H_
