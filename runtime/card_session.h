#ifndef GRAPNEL_RUNTIME_CARD_SESSION_H_
#define GRAPNEL_RUNTIME_CARD_SESSION_H_

#include <map>
#include <string>

#include "runtime/session.h"

namespace grapnel {

// A dense tensor in the card's memory, which its caller owns.
struct CardTensor {
  void* data = nullptr;
  Type type;
};

struct CardRun {
  // By input and by output. A destination may be the memory of a feed, as for a decoder's cache,
  // unless the graph returns that feed as it is.
  std::map<std::string, CardTensor> feeds, destinations;
  // A cudaStream_t. The run follows the work that is on it, and its later work follows the run.
  void* stream = nullptr;
};

// What a session of BackendKind::kCuda also is.
class CardSession : public Session {
 public:
  // Takes the other inputs from `feeds`, and drops the outputs that have no destination. After the
  // first run the host waits only for nodes on the CPU, and to learn of a bad index.
  virtual absl::Status RunOnCard(const TensorMap& feeds, const CardRun& run) = 0;
};

}  // namespace grapnel

#endif  // GRAPNEL_RUNTIME_CARD_SESSION_H_
