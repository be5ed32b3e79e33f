#ifndef GRAPNEL_CLI_FILE_ROLES_H_
#define GRAPNEL_CLI_FILE_ROLES_H_

#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"

namespace grapnel::cli {

// Refuses a command that would write over a file which it reads, or write one file twice. Paths
// that differ may be one file, through links. Only -o may name the model itself.
class FileRoles {
 public:
  static constexpr std::string_view kModel = "the model", kOutput = "-o";

  // Both pass over an empty path.
  void Reads(std::string_view role, std::string path);
  void Writes(std::string_view role, std::string path);
  absl::Status Check() const;

 private:
  struct Use {
    std::string role, path;
    bool writes;
  };
  std::vector<Use> uses_;
};

}  // namespace grapnel::cli

#endif  // GRAPNEL_CLI_FILE_ROLES_H_
