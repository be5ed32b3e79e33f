#include "reports/origins.h"

#include <algorithm>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/strip.h"
#include "formats/files.h"

namespace grapnel {

Origins::Origins(const Graph& loaded) {
  for (const Node* node : loaded.nodes()) {
    if (!node->Is<op::Output>()) paths_[node->name()] = PathOf(loaded, *node);
  }
}

std::vector<std::string> Origins::Of(const std::vector<std::string>& names) const {
  std::vector<std::string> found;
  for (std::string_view name : names) {
    // A pass names what it adds after the node that it works on, as in "conv1/channels_last".
    while (!paths_.contains(name) && name.rfind('/') != name.npos)
      name = name.substr(0, name.rfind('/'));
    if (paths_.contains(name) && std::ranges::count(found, name) == 0) found.emplace_back(name);
  }
  // A reader does the same, where it spells one of the file's ops in several.
  const absl::flat_hash_set<std::string> all(found.begin(), found.end());
  std::erase_if(found, [&](const std::string& name) {
    return name.rfind('/') != name.npos && all.contains(name.substr(0, name.rfind('/')));
  });
  return found;
}

std::vector<std::string> Origins::Of(const Node& node) const {
  std::vector<std::string> names = node.notes.replaced;
  names.push_back(node.name());
  return Of(names);
}

std::vector<std::string> Origins::ScopesOf(const Node& node) const {
  constexpr size_t kDeepest = 16;
  const std::vector<std::string> origins = Of(node);
  std::string_view path = origins.empty() ? node.name() : paths_.at(origins[0]);
  path = absl::StripPrefix(path, "/");
  const size_t end = path.rfind('/');
  std::vector<std::string> scopes;
  // PyTorch divides the names of its modules with dots.
  for (size_t at = 1; end != path.npos && at <= end && scopes.size() < kDeepest; ++at) {
    if (path[at] == '/' || path[at] == '.') scopes.emplace_back(path.substr(0, at));
  }
  return scopes;
}

}  // namespace grapnel
