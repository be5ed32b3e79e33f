#ifndef GRAPNEL_WORKFLOWS_SESSIONS_IDLE_SESSIONS_H_
#define GRAPNEL_WORKFLOWS_SESSIONS_IDLE_SESSIONS_H_

#include <list>
#include <memory>
#include <mutex>
#include <optional>
#include <string>

#include "absl/functional/function_ref.h"
#include "runtime/resizing/open_shapes.h"
#include "runtime/session.h"

namespace grapnel {

// A session, and what it was made for.
struct KeptSession {
  std::unique_ptr<Session> session;
  const OpenShapes* open = nullptr;  // Set for a ResizableSession, which has neither of the next.
  ShapeMap shapes;
  std::string values;       // The bytes of the feeds that decided a shape or a branch.
  int64_t graph_bytes = 0;  // Of its nodes, and of the constants that it shares with no other.
};

// The sessions that no run is using. Any number of threads may use it.
class IdleSessions {
 public:
  // The latest that suits.
  std::optional<KeptSession> Take(absl::FunctionRef<bool(const KeptSession&)> suits);
  // Drops those that have waited longest, while all together hold more than kMostBytes and than
  // three times what the largest does. The latest `least_count` stay in any case.
  void Keep(KeptSession kept, size_t least_count);

  static constexpr int64_t kMostBytes = int64_t{128} << 20;

 private:
  struct Idle {
    KeptSession kept;
    int64_t bytes;
  };

  std::mutex mutex_;
  std::list<Idle> idle_;  // The latest first.
};

// For KeptSession::graph_bytes, of a graph that was made from `model`.
int64_t BytesBeyond(const Graph& graph, const Graph& model);

}  // namespace grapnel

#endif  // GRAPNEL_WORKFLOWS_SESSIONS_IDLE_SESSIONS_H_
