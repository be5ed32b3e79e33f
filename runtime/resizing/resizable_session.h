#ifndef GRAPNEL_RUNTIME_RESIZING_RESIZABLE_SESSION_H_
#define GRAPNEL_RUNTIME_RESIZING_RESIZABLE_SESSION_H_

#include <list>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "runtime/resizing/open_shapes.h"
#include "runtime/resizing/sized_kernels.h"

namespace grapnel {

// Runs a graph that was optimized with some of its inputs' sizes open, on the CPU. It has one order
// of nodes and one arena for all sizes. New sizes rerun no pass: they infer each class of nodes
// once, and prepare the kernels whose operands have changed. In a decoder's step, those are the
// mask's and attention's.
class ResizableSession : public Session {
 public:
  // Unimplemented if the graph has control flow or updates, or sizes that depend on data.
  static absl::StatusOr<std::unique_ptr<ResizableSession>> Create(
      std::shared_ptr<const Graph> graph, std::shared_ptr<const OpenShapes> shapes,
      const SessionOptions& options);

  const std::shared_ptr<const OpenShapes>& open_shapes() const { return open_shapes_; }
  // Readies it for runs at shapes that open_shapes() takes. An input may be left out if another
  // has the same symbols.
  absl::Status Resize(const ShapeMap& shapes);

  const Type& TypeOf(const Value& value) const override;
  // The sum of its nodes' prices at such shapes, each alone. It prepares nothing.
  absl::StatusOr<double> Microseconds(const ShapeMap& shapes, const Device& device) const;

  // For RunControl::caches. Empty unless the output is the input with something appended.
  std::optional<CacheInPlace> CacheAt(const std::string& input, const std::string& output,
                                      void* memory) const;

  int64_t own_bytes() const override;

 private:
  // An input or an output of the graph. Each run sets the addresses that stand for it.
  struct Port {
    std::string name;
    const Value* value;
    int form;
    std::vector<int> addresses;
    void* memory = nullptr;        // In this run.
    void* in_arena = nullptr;      // For an output that a kernel writes.
    const Port* shares = nullptr;  // For an output that is an input, or an earlier output.
    bool is_cache = false;         // In this run.
  };
  struct Call {
    NodeClasses::Membership node;
    int first_address, operands, results;
  };
  struct Sized {
    Ints sizes;  // Of the inputs' varying forms.
    SizedKernels kernels;
  };

  ResizableSession(std::shared_ptr<const Graph> graph, std::shared_ptr<const OpenShapes> shapes,
                   std::vector<Node*> order);
  absl::Status Prepare(const SessionOptions& options) override;
  void ListCalls();
  std::vector<std::optional<Facts>> FormsFed(const ShapeMap& shapes) const;
  absl::Status AddSizes(Ints sizes, std::vector<std::optional<Facts>> inputs);
  absl::Status ReserveMemory();
  absl::Status AddressPorts(const TensorMap& feeds, const RunControl& control);
  absl::StatusOr<TensorMap> Compute(const TensorMap& feeds, const RunControl& control) override;

  std::shared_ptr<const Graph> shared_graph_;
  std::shared_ptr<const OpenShapes> open_shapes_;
  std::vector<Node*> order_;
  NodeClasses nodes_;
  SessionOptions options_;
  Device device_;
  std::unique_ptr<Backend> backend_;

  std::vector<Port> inputs_, outputs_;
  absl::flat_hash_map<std::string, int> input_named_;
  std::vector<Call> calls_;       // One for each step.
  std::vector<void*> addresses_;  // Of each call's operands, and then of its results.
  std::list<Sized> sized_;        // The latest first.
  int64_t kept_kernels_ = 0;
  Ints capacities_;  // The bytes that the arena gives each varying form.
  std::shared_ptr<std::byte> arena_, scratch_;
  int64_t arena_bytes_ = 0, scratch_bytes_ = 0;
};

}  // namespace grapnel

#endif  // GRAPNEL_RUNTIME_RESIZING_RESIZABLE_SESSION_H_
