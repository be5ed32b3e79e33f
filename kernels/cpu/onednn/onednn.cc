#include "kernels/cpu/onednn/onednn.h"

#include <algorithm>
#include <cstring>

#include "kernels/cpu/epilogue.h"
#include "kernels/cpu/threads/parallel.h"
#include "oneapi/dnnl/dnnl_threadpool.hpp"

namespace grapnel::cpu {
namespace {

// Gives oneDNN's tasks to the threads that our own kernels use.
class OurThreads : public dnnl::threadpool_interop::threadpool_iface {
 public:
  int get_num_threads() const override { return ThreadCount(); }
  bool get_in_parallel() const override { return IsInTask(); }
  void parallel_for(int count, const std::function<void(int, int)>& task) override {
    RunTasks(count, [&](int index) { task(index, count); });
  }
  uint64_t get_flags() const override { return 0; }
  void wait() override {}
};

dnnl::stream NewStream() {
  static auto* const threads = new OurThreads();
  return dnnl::threadpool_interop::make_stream(Engine(), threads);
}

dnnl::memory Unbound(const dnnl::memory::desc& layout) {
  return {layout, Engine(), DNNL_MEMORY_NONE};
}

std::string BytesOf(dnnl::memory::desc layout) {
  const std::vector<uint8_t> blob = layout.get_blob();
  return {blob.begin(), blob.end()};
}

// False for an activation that is left to a pass of ours. Most of oneDNN's, Relu among them, turn
// a NaN into a number. These multiply by their operand, and so keep it.
bool AppendActivation(const Epilogue& epilogue, dnnl::post_ops& post_ops) {
  using enum UnaryKind;
  using enum dnnl::algorithm;
  const auto append = [&](dnnl::algorithm algorithm, float alpha = 0, float beta = 0) {
    post_ops.append_eltwise(algorithm, alpha, beta);
    return true;
  };
  switch (epilogue.activation) {
    case kLeakyRelu:
      return epilogue.alpha != 0 && append(eltwise_relu, epilogue.alpha);
    case kSwish:
      return append(eltwise_swish, 1);
    case kHardSwish:
      return append(eltwise_hardswish, 1.0F / 6, 0.5F);
    default:
      return epilogue.activation == kIdentity;
  }
}

// oneDNN adds the bias, then a constant multiple of what the output held, then activates.
std::optional<dnnl::post_ops> AsPostOps(const Task& task, const Epilogue& epilogue,
                                        const EpilogueOperands& at) {
  if (epilogue.scale || (epilogue.bias_last && epilogue.bias && epilogue.side)) return std::nullopt;
  dnnl::post_ops post_ops;
  if (epilogue.side) {
    const double scale = epilogue.side_scale ? task.in[at.side_scale].KnownScalar().value_or(0) : 1;
    if (scale == 0) return std::nullopt;
    post_ops.append_sum(static_cast<float>(scale));
  }
  if (!AppendActivation(epilogue, post_ops)) return std::nullopt;
  return post_ops;
}

Kernel Guarded(Primitive primitive, auto run) {
  auto shared = std::make_shared<Primitive>(std::move(primitive));
  return {[=](const Buffers& buffers) -> absl::Status {
            try {
              return run(*shared, buffers);
            } catch (const dnnl::error& error) {
              return absl::InternalError(absl::StrCat("oneDNN: ", error.what()));
            }
          },
          shared->scratch().bytes(), shared->packed_bytes(), shared->algorithm()};
}

absl::StatusOr<Primitive> Create(const CoreFactory& factory, const dnnl::primitive_attr& attributes,
                                 int bias) {
  try {
    return factory(attributes, bias);
  } catch (const dnnl::error& error) {
    return Unsupported("oneDNN: ", error.what());
  }
}

Prepared WithPostOps(const Task& task, const CoreFactory& factory, const dnnl::post_ops& post_ops,
                     const EpilogueOperands& at) {
  dnnl::primitive_attr attributes = BaseAttributes();
  attributes.set_post_ops(post_ops);
  ASSIGN_OR_RETURN(Primitive primitive, Create(factory, attributes, at.bias));
  // The others start some of their sums from the bias, or from what the output held.
  if ((at.bias >= 0 || at.side >= 0) && !primitive.algorithm().starts_with("brg"))
    return Unsupported("only the brgemm kernels add after they have summed");
  return Guarded(std::move(primitive), [side = at.side, count = task.Elements()](
                                           Primitive& core, const Buffers& buffers) {
    if (side >= 0 && buffers.In(side) != buffers.Out()) {
      ParallelFor(count, 1, [&](int64_t begin, int64_t end, int) {
        std::memcpy(buffers.Out() + begin, buffers.In(side) + begin, (end - begin) * sizeof(float));
      });
    }
    core.Run(buffers, buffers.Out());
    return absl::OkStatus();
  });
}

}  // namespace

const dnnl::engine& Engine() {
  static const auto* const engine = [] {
    // oneDNN keeps the last 1,024 primitives, each with up to a megabyte of generated code, and
    // every new input size makes more. Kernels hold their own, so the cache need only let a model's
    // repeated layers share theirs.
    constexpr int kCachedPrimitives = 32;
    dnnl::set_primitive_cache_capacity(
        std::min(dnnl::get_primitive_cache_capacity(), kCachedPrimitives));
    return new dnnl::engine(dnnl::engine::kind::cpu, 0);
  }();
  // A primitive divides its work as it is described, and every description names the engine.
  dnnl_threadpool_interop_set_max_concurrency(ThreadCount());
  return *engine;
}

dnnl::primitive_attr BaseAttributes() {
  dnnl::primitive_attr attributes;
  attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
  attributes.set_fpmath_mode(dnnl::fpmath_mode::strict);
  return attributes;
}

Primitive::Primitive(const dnnl::primitive_desc& description)
    : description_(description), primitive_(description), stream_(NewStream()) {
  arguments_[DNNL_ARG_SCRATCHPAD] = Unbound(description.scratchpad_desc());
  scratch_.Reserve(static_cast<int64_t>(description.scratchpad_desc().get_size()));
}

Primitive::Binding Primitive::Bind(int argument, int index, const dnnl::memory::desc& held,
                                   bool is_output) {
  Binding binding{index, Unbound(held)};
  const dnnl::memory::desc wanted = Wanted(argument);
  if (wanted != held) {
    binding.packed = Unbound(wanted);
    binding.reorder = is_output ? dnnl::reorder(binding.packed, binding.held)
                                : dnnl::reorder(binding.held, binding.packed);
  }
  arguments_[argument] = binding.packed ? binding.packed : binding.held;
  return binding;
}

absl::Status Primitive::Reads(int argument, const Task& task, int operand,
                              const dnnl::memory::desc& held) {
  Binding binding = Bind(argument, operand, held, false);
  const auto packed_bytes = static_cast<int64_t>(Wanted(argument).get_size());
  if (binding.packed && task.Constant(operand) != nullptr) {
    const auto pack = [&](std::byte* memory) {
      binding.held.set_data_handle(const_cast<float*>(task.Constant(operand)));
      binding.packed.set_data_handle(memory);
      binding.reorder.execute(stream_, binding.held, binding.packed);
      stream_.wait();
    };
    ASSIGN_OR_RETURN(
        packed_constants_.emplace_back(),
        task.Pack({operand}, BytesOf(held) + BytesOf(Wanted(argument)), packed_bytes, pack));
    packed_bytes_ += packed_bytes;
    binding.packed.set_data_handle(packed_constants_.back().get());
    return absl::OkStatus();
  }
  if (binding.packed) binding.offset = scratch_.Reserve(packed_bytes);
  inputs_.push_back(binding);
  return absl::OkStatus();
}

void Primitive::Writes(int argument, int output, const dnnl::memory::desc& held) {
  Binding& binding = outputs_.emplace_back(Bind(argument, output, held, true));
  if (binding.packed)
    binding.offset = scratch_.Reserve(static_cast<int64_t>(Wanted(argument).get_size()));
}

void Primitive::Run(const Buffers& buffers, float* first_output) {
  arguments_[DNNL_ARG_SCRATCHPAD].set_data_handle(buffers.scratch);
  for (Binding& input : inputs_) {
    input.held.set_data_handle(const_cast<void*>(buffers.in[input.index]));
    if (!input.packed) continue;
    input.packed.set_data_handle(buffers.Scratch(input.offset));
    input.reorder.execute(stream_, input.held, input.packed);
  }
  for (Binding& output : outputs_) {
    output.held.set_data_handle(output.index == 0 ? first_output : buffers.Out(output.index));
    if (output.packed) output.packed.set_data_handle(buffers.Scratch(output.offset));
  }
  primitive_.execute(stream_, arguments_);
  for (Binding& output : outputs_) {
    if (output.packed) output.reorder.execute(stream_, output.packed, output.held);
  }
  stream_.wait();
}

Prepared WithEpilogue(const Task& task, const CoreFactory& fused, const CoreFactory& plain) {
  const Epilogue* epilogue = EpilogueOf(task.op);
  if (epilogue == nullptr || epilogue->empty()) return WithPostOps(task, plain, {}, {});
  const EpilogueOperands at = LocateEpilogue(task.op, task.in.size());
  if (const std::optional<dnnl::post_ops> post_ops = AsPostOps(task, *epilogue, at)) {
    Prepared kernel = WithPostOps(task, fused, *post_ops, at);
    if (!absl::IsUnimplemented(kernel.status())) return kernel;
  }
  ASSIGN_OR_RETURN(Primitive primitive, Create(plain, BaseAttributes(), -1));
  // The side input may live in the output, so with one the core needs a place of its own.
  const int64_t core_at = epilogue->side ? primitive.scratch().ReserveFloats(task.Elements()) : -1;
  Kernel kernel = Guarded(std::move(primitive), [core_at, pass = EpiloguePass(task)](
                                                    Primitive& core, const Buffers& buffers) {
    float* result = core_at < 0 ? buffers.Out() : buffers.Scratch(core_at);
    core.Run(buffers, result);
    return pass.Run(result, buffers);
  });
  kernel.engine += ", then epilogue";
  return kernel;
}

}  // namespace grapnel::cpu
