#ifndef GRAPNEL_COSTS_CPU_TERMS_H_
#define GRAPNEL_COSTS_CPU_TERMS_H_

#include <array>
#include <cmath>

#include "costs/cpu/coefficients.h"
#include "costs/demand.h"
#include "costs/products.h"

namespace grapnel {

// One node on one of the CPU's kernels.
struct CpuTask {
  const Query& query;
  const Work& work;
  const KernelChoice& kernel;
  const BlockingCost& blocking;
  const Device& device;
};

// Collects what a kernel asks of a CPU. The kernel's record adds its instructions and says what it
// is like, and Finish() adds what all kernels have: the launch, and the traffic of the operands.
class CpuTerms : public CpuTask {
 public:
  CpuTerms(const CpuTask& task, const Cpu& cpu);

  // In microseconds at the data sheet's rate, on the slowest thread.
  void AddCompute(CpuCoefficient coefficient, double us) {
    demand.Add(Demand::kCompute, coefficient, us * slowdown_);
  }
  // Vector instructions of all threads together.
  void AddSteps(CpuCoefficient coefficient, double steps) {
    AddCompute(coefficient,
               steps * device.lanes / busy_threads * device.threads / device.vector_gflops / 1e3);
  }
  // A pass over so many bytes that nothing else overlaps.
  void AddPass(CpuCoefficient coefficient, double bytes) {
    demand.Add(Demand::kSerial, coefficient, bytes / device.gigabytes_per_second / 1e3);
  }
  // Bytes that the kernel reads once more, after it has touched `distance` others.
  void AddRevisits(double bytes, double distance);
  // Each wakes the other threads, and waits for them.
  void AddForks(double count);
  // As ParallelFor decides, for a loop that touches so many elements.
  void ShareAmongThreads(double elements);

  // The features of the trees. Profiles store them by position, and Describe() must go on giving
  // those of version 1. Any others come from DescribeMore().
  void Describe(auto... values) { demand.Describe(values...); }
  void DescribeMore(auto... values) { (more_.push_back(static_cast<float>(values)), ...); }
  void Describe(const Geometry& geometry);

  bool OverwritesOperand() const {
    return query.reuse_distances.size() > query.in.size() && query.reuse_distances.back() == 0;
  }
  double Vectors(double floats) const { return std::ceil(floats / device.lanes); }
  double Outputs() const { return Real(query.out[0].shape.elements().value()); }

  Demand Finish() &&;

  Demand demand;
  double bytes = Real(work.bytes);  // Of its operands and results, those that it touches.
  double busy_threads = device.threads;
  double weight_growth = 1;  // Packed over given.
  double launches = 0.25;    // oneDNN takes longer to start.

 private:
  using ByLevel = std::array<double, kCacheLevels>;

  void Locate(double bytes, double distance, ByLevel& levels) const;
  // Gives the time of them all.
  double AddTraffic(const ByLevel& levels, CpuCoefficient first);
  void AddOperands();

  double slowdown_ = 1;  // The data sheet's rate over the measured one.
  // Data last used `reach_[i]` bytes ago comes wholly from level i. Between two such distances, it
  // is shared out by the logarithm.
  ByLevel reach_, bytes_per_us_;
  absl::InlinedVector<float, 12> more_;
};

}  // namespace grapnel

#endif  // GRAPNEL_COSTS_CPU_TERMS_H_
