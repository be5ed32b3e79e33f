#ifndef GRAPNEL_TESTS_KERNELS_ONE_KERNEL_H_
#define GRAPNEL_TESTS_KERNELS_ONE_KERNEL_H_

#include "tests/support/harness.h"

namespace grapnel::testing {

// A session whose last node runs on the given kernel, whatever the prices would have chosen.
class OneKernel {
 public:
  OneKernel(std::string_view text, KernelId kernel, int threads = 1)
      : graph_(Parse(text)), feeds_(RandomFeeds(graph_)) {
    SessionOptions options{.threads = threads, .own_convolutions = kernel != KernelId::kOneDnn};
    options.priced_as = options.device();
    options.priced_as->preferred_kernel = kernel;
    session_ = Session::Over(graph_, options).value();
    EXPECT_THAT(session_->steps().back().kernel,
                HasSubstr(kernel == KernelId::kWinograd ? "winograd" : KernelChoice{kernel}.Name()))
        << text;
  }

  const TensorMap& feeds() const { return feeds_; }  // Random ones.
  std::vector<double> Run(const TensorMap& feeds) const {
    return session_->Run(feeds).value().begin()->second.ToReals();
  }
  std::vector<double> Reference(const TensorMap& feeds) const {
    return TryRun(graph_, feeds, {BackendKind::kReference}).value().begin()->second.ToReals();
  }

 private:
  Graph graph_;
  TensorMap feeds_;
  std::unique_ptr<Session> session_;
};

}  // namespace grapnel::testing

#endif  // GRAPNEL_TESTS_KERNELS_ONE_KERNEL_H_
