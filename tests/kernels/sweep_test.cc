// Every CPU kernel against the reference, on seeded problems with unit and empty axes, at 1 to 7
// threads. Each buffer lies between guard zones, so that a stray write fails even where the result
// is right.
#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <iostream>

#include "absl/strings/str_format.h"
#include "base/memory.h"
#include "costs/planner.h"
#include "graph/text.h"
#include "kernels/reference/reference.h"
#include "runtime/session_parts.h"
#include "runtime/verification/compare.h"
#include "tests/support/random_graphs.h"
#include "tests/support/random_ops.h"
#include "tests/support/text_graph.h"

namespace grapnel::testing {
namespace {

// All its bytes start as 0xFF, which in any real type is NaN. So an element that is read from a
// guard zone, or never written, spoils the result.
class GuardedBuffer {
 public:
  explicit GuardedBuffer(int64_t bytes)
      : bytes_(bytes), memory_(AllocateBytes(bytes + 2 * kGuardBytes).value()) {
    std::memset(memory_.get(), 0xFF, bytes + 2 * kGuardBytes);
  }
  std::byte* data() const { return memory_.get() + kGuardBytes; }
  std::string_view view() const {
    return {reinterpret_cast<const char*>(data()), static_cast<size_t>(bytes_)};
  }
  bool GuardsAreIntact() const {
    const auto is_untouched = [](const std::byte* zone) {
      return std::count(zone, zone + kGuardBytes, std::byte{0xFF}) == kGuardBytes;
    };
    return is_untouched(memory_.get()) && is_untouched(data() + bytes_);
  }

 private:
  static constexpr int64_t kGuardBytes = 8192;
  int64_t bytes_;
  std::shared_ptr<std::byte> memory_;
};

void ExpectKernelGives(const Kernel& kernel, const std::vector<Tensor>& operands,
                       const std::vector<Tensor>& expected) {
  SCOPED_TRACE(kernel.engine);
  std::vector<GuardedBuffer> buffers;
  std::vector<const void*> in;
  std::vector<void*> out;
  out.reserve(expected.size());
  for (const Tensor& operand : operands) {
    in.push_back(buffers.emplace_back(operand.type().bytes()).data());
    std::ranges::copy(operand.bytes().view, reinterpret_cast<char*>(buffers.back().data()));
  }
  for (const Tensor& result : expected)
    out.push_back(buffers.emplace_back(result.type().bytes()).data());
  ASSERT_EQ(kernel.run({in, out, buffers.emplace_back(kernel.scratch_bytes).data()}),
            absl::OkStatus());

  EXPECT_TRUE(std::ranges::all_of(buffers, &GuardedBuffer::GuardsAreIntact));
  for (size_t i = 0; i < operands.size(); ++i)
    EXPECT_TRUE(buffers[i].view() == operands[i].bytes().view) << "it changed operand " << i;
  for (size_t i = 0; i < expected.size(); ++i) {
    const Tensor& wanted = expected[i];
    const Tensor got =
        Tensor::Share(wanted.dtype(), wanted.dims(), {buffers[operands.size() + i].view()}).value();
    EXPECT_LE(Compare(got, wanted).error, wanted.dtype() == DType::kF16 ? 2e-3 : 1e-4)
        << "output " << i;
  }
}

// Gives each node the reference's operands, and returns how many had a kernel of the CPU's own.
int CheckEachNode(const std::string& text, const SessionOptions& options) {
  const Graph graph = Parse(text);
  const TensorMap feeds = RandomFeeds(graph);
  const std::unique_ptr<Backend> backend = NewCpuBackend(options.threads);
  const ExecutionPlan plan = MakePlan(graph, options.device(), {.beside_plugin = true}).value();
  std::vector<std::vector<Tensor>> results(graph.id_limit());
  int checked = 0;
  for (const Node* node : graph.nodes()) {
    if (const auto* input = node->As<op::Input>()) results[node->id()] = {feeds.at(input->tensor)};
    if (node->Is<op::Input, op::Output>()) continue;
    std::vector<Tensor> operands;
    for (const Value* value : node->inputs())
      operands.push_back(results[value->node()->id()][value->index()]);
    results[node->id()] = reference::Evaluate(node->op(), operands).value();
    const KernelChoice& choice = plan.KernelOf(*node);
    if (choice.id == KernelId::kNone || choice.id == KernelId::kReference) continue;
    const absl::StatusOr<Kernel> kernel = backend->Prepare(ProblemOf(*node, plan));
    if (absl::IsUnimplemented(kernel.status())) continue;
    SCOPED_TRACE(absl::StrCat(ToString(*node), " by ", choice.Name(), " on ", options.threads,
                              " threads, in ", text));
    backend->BeginRun();
    ExpectKernelGives(kernel.value(), operands, results[node->id()]);
    ++checked;
  }
  return checked;
}

// GRAPNEL_SWEEP_SEEDS asks for a longer sweep, which prints each problem in case it crashes.
void Sweep(int standard_seeds) {
  const char* asked = std::getenv("GRAPNEL_SWEEP_SEEDS");
  const int seeds = asked != nullptr ? std::stoi(asked) : standard_seeds;
  int checked = 0;
  for (int seed = 0; seed < seeds; ++seed) {
    Draw draw(seed);
    const SessionOptions options{.threads = 1 + seed % 7, .own_convolutions = seed % 3 > 0};
    for (const std::string& text :
         {RandomBatchedMatMul(draw), RandomBatchedMatMul(draw), RandomElementwise(draw),
          RandomReductions(draw), RandomMovement(draw), RandomConv(draw).WithBackprops(draw),
          RandomConv(draw).WithEpilogue(draw), RandomPlanarConv(draw), RandomSmallWindows(draw),
          RandomSmallBatchNorm(draw), RandomMasks(draw)}) {
      if (asked != nullptr) std::cerr << "seed " << seed << ": " << text << "\n";
      checked += CheckEachNode(text, options);
    }
  }
  EXPECT_GT(checked, 10 * seeds);
}

class KernelSweep : public PerInstructionSet {};
INSTANTIATE_TEST_SUITE_P(Targets, KernelSweep, ::testing::ValuesIn(PerInstructionSet::All()));

TEST_P(KernelSweep, MatchesTheReference) { Sweep(70); }

// oneDNN reads its settings once, so each of these runs in a process of its own.
class KernelSweepDeathTest : public ::testing::TestWithParam<std::pair<const char*, const char*>> {
};
INSTANTIATE_TEST_SUITE_P(Environments, KernelSweepDeathTest,
                         ::testing::Values(std::pair{"ONEDNN_MAX_CPU_ISA", "SSE41"},
                                           std::pair{"ONEDNN_MAX_CPU_ISA", "AVX"},
                                           std::pair{"ONEDNN_MAX_CPU_ISA", "AVX2"},
                                           std::pair{"ONEDNN_MAX_CPU_ISA", "AVX512_CORE"}));

TEST_P(KernelSweepDeathTest, MatchesTheReference) {
  const auto [variable, value] = GetParam();
  const auto sweep_and_exit = [] {
    Sweep(35);
    const ::testing::TestResult& result =
        *::testing::UnitTest::GetInstance()->current_test_info()->result();
    for (int i = 0; i < result.total_part_count(); ++i) std::cerr << result.GetTestPartResult(i);
    std::_Exit(result.Failed() ? 1 : 0);
  };
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  setenv(variable, value, /*replace=*/1);
  EXPECT_EXIT(sweep_and_exit(), ::testing::ExitedWithCode(0), "");
  unsetenv(variable);
}

TEST(MatMulKernel, StaysInItsMemoryWithADeepVectorAndASideInput) {
  for (const auto& [rows, columns] : {std::pair(1, 576), {576, 1}, {2, 576}}) {
    for (const int threads : {1, 2, 5}) {
      for (const char* weights : {"#", ""}) {
        const std::string text =
            absl::StrFormat("matmul{side}(f32[%1$d,1536], %3$sf32[1536,%2$d], f32[%1$d,%2$d])",
                            rows, columns, weights);
        EXPECT_EQ(CheckEachNode(text, {.threads = threads, .own_convolutions = false}), 1);
      }
    }
  }
}

// As between a filter's layouts, where the taps are a short side of each tile.
TEST(TransposeKernel, TakesEveryOrderOfShortAndLongAxes) {
  for (const char* type : {"f32", "i64"}) {
    for (const char* sizes : {"70,45,3,3", "5,37,2,66", "3,3,33,9"}) {
      Ints order = {0, 1, 2, 3};
      while (std::ranges::next_permutation(order).found) {
        const std::string text =
            absl::StrFormat("transpose(%s[%s], <%s>)", type, sizes, List(order));
        EXPECT_EQ(CheckEachNode(text, {.threads = 2}), 1);
      }
    }
  }
}

TEST(MatMulKernel, TakesUnitAxesAmongItsBatches) {
  for (const char* text :
       {"matmul(f32[16,1,64,9], #f32[9,5])", "matmul(f32[16,1,64,9], f32[9,5])",
        "matmul(f32[16,1,64,9], f32[16,1,9,5])", "matmul{transpose_a}(f32[16,1,9,64], #f32[9,5])"})
    EXPECT_EQ(CheckEachNode(text, {.threads = 2}), 1);
}

}  // namespace
}  // namespace grapnel::testing
