#include "grapnel/hosting.h"

#include <atomic>
#include <exception>

#include "base/text.h"
#include "costs/profiles/profile.h"
#include "library/calls.h"
#include "library/handles.h"
#include "library/options.h"
#include "library/sessions.h"
#include "workflows/sessions/support.h"

struct grapnel_host {
  grapnel::ExecutionOptions execution;
  grapnel::HostServices services;
};

namespace grapnel::library {
namespace {

absl::Status CheckStructSize(std::string_view name, size_t given, size_t wanted) {
  if (given == wanted) return absl::OkStatus();
  return Invalid("the size of the ", name, " is ", given, ", and must be their sizeof, ", wanted);
}

// The tasks of one call of a host's pool. An exception must not unwind through the host's frames,
// so the first is kept, and thrown again on the calling thread.
struct PooledTasks {
  static void Run(void* work, int32_t index) {
    auto& self = *static_cast<PooledTasks*>(work);
    try {
      self.task(index);
    } catch (...) {
      if (!self.has_failed.exchange(true)) self.failure = std::current_exception();
    }
  }

  absl::FunctionRef<void(int)> task;
  std::atomic<bool> has_failed = false;
  std::exception_ptr failure = nullptr;
};

ThreadPool PoolOf(const grapnel_pool& pool) {
  if (pool.run == nullptr) return nullptr;
  return [pool](int count, absl::FunctionRef<void(int)> task) {
    PooledTasks tasks{task};
    pool.run(pool.user, count, PooledTasks::Run, &tasks);
    if (tasks.failure) std::rethrow_exception(tasks.failure);
  };
}

absl::StatusOr<Allocator> AllocatorOf(const grapnel_allocator& lent) {
  if ((lent.allocate == nullptr) != (lent.deallocate == nullptr))
    return Invalid("an allocator needs both allocate and deallocate");
  if (lent.allocate == nullptr) return Allocator();
  return [lent](int64_t bytes, int64_t alignment) -> std::shared_ptr<std::byte> {
    auto* memory = static_cast<std::byte*>(lent.allocate(lent.user, bytes, alignment));
    if (memory == nullptr) return nullptr;
    return {memory, [lent](std::byte* freed) { lent.deallocate(lent.user, freed); }};
  };
}

// As ExecutionOf(), where a device that is no backend may be this machine's profile.
absl::StatusOr<ExecutionOptions> HostedExecutionOf(const grapnel_options* options, Notes& notes) {
  ASSIGN_OR_RETURN(Settings settings, SettingsOf(options));
  DeviceRequest& device = settings.device;
  SessionOptions& session = settings.execution.session;
  const bool is_backend = ChooseBackend(device.name, session).ok();
  if (is_backend && session.backend != BackendKind::kCpu) return ExecutionOf(options);
  if (is_backend) device.name = "cpu";
  RETURN_IF_ERROR(CheckPrecision(session));
  device.threads_given = true, device.is_for_prices = false;
  ASSIGN_OR_RETURN(Device priced, OpenDevice(device, session, notes));
  if (priced.card) return Invalid(Printable(device.name), " is a card, and not this machine's CPU");
  if (!is_backend) {
    const Cpu& measured = std::get<Cpu>(priced.profile->hardware);
    // Its kernels may need instructions that this processor lacks.
    if (!IsThisHost(measured)) {
      notes = {absl::StrCat(Printable(device.name), " is not used: it was measured on ",
                            Printable(measured.model), ", and not on this CPU")};
      device.name = "cpu";
      ASSIGN_OR_RETURN(priced, OpenDevice(device, session, notes));
    }
  }
  // A host asks for prices only to choose which nodes to hand over.
  session.priced_as = ForChoosing(std::move(priced));
  return std::move(settings.execution);
}

// This comes before any check, since each loan is released even after a failure.
std::vector<SharedBytes> Borrow(const grapnel_loan* loans, size_t count) {
  std::vector<SharedBytes> borrowed;
  for (size_t i = 0; loans != nullptr && i < count; ++i) {
    const grapnel_loan& loan = loans[i];
    const std::shared_ptr<void> owner(loan.user, [release = loan.release](void* user) {
      if (release != nullptr) release(user);
    });
    borrowed.push_back(
        {{static_cast<const char*>(loan.data), loan.data != nullptr ? loan.size : 0}, owner});
  }
  return borrowed;
}

grapnel_answer AnswerOf(const TensorSupport& support) {
  grapnel_answer answer{.tensor = {.name = support.tensor.c_str()},
                        .support = support.reason.empty() ? GRAPNEL_SUPPORTED
                                   : support.is_op_known  ? GRAPNEL_UNSUPPORTED_FORM
                                                          : GRAPNEL_UNSUPPORTED_OP,
                        .reason = support.reason.c_str(),
                        .caveat = support.caveat.c_str(),
                        .time_us = support.time_us,
                        .reference_us = support.reference_us,
                        .copy_us = support.copy_us};
  SetType(support.type, answer.tensor);
  return answer;
}

}  // namespace

extern "C" {

grapnel_error* grapnel_host_new(const grapnel_options* options, const grapnel_services* services,
                                grapnel_host** host) {
  return Guard({host}, [&] {
    if (services != nullptr)
      RETURN_IF_ERROR(CheckStructSize("services", services->size, sizeof(grapnel_services)));
    const grapnel_services lent = services != nullptr ? *services : grapnel_services{};
    auto made = std::make_unique<grapnel_host>();
    Notes notes;
    ASSIGN_OR_RETURN(made->execution, HostedExecutionOf(options, notes));
    made->services.keeps_caches = true;
    made->execution.session.pool = PoolOf(lent.pool);
    ASSIGN_OR_RETURN(made->services.allocator, AllocatorOf(lent.allocator));
    if (const grapnel_log log = lent.log; log.write != nullptr) {
      for (const std::string& note : notes) log.write(log.user, GRAPNEL_WARNING, note.c_str());
      made->services.log = [log](const std::string& message) {
        log.write(log.user, GRAPNEL_INFO, message.c_str());
      };
    }
    *host = made.release();
    return absl::OkStatus();
  });
}

grapnel_error* grapnel_host_session_new(const grapnel_host* host, const grapnel_model* model,
                                        grapnel_session** session) {
  return Guard({host, model, session}, [&] {
    RETURN_IF_ERROR(model->CheckHasWeights());
    ASSIGN_OR_RETURN(auto sessions, ShapedSessions::Create(model->model().Clone(), host->execution,
                                                           host->services));
    *session = new grapnel_session{std::move(sessions)};
    return absl::OkStatus();
  });
}

void grapnel_host_free(grapnel_host* host) { delete host; }

grapnel_error* grapnel_host_ask(const grapnel_host* host, const grapnel_model* model,
                                const grapnel_tensor* feeds, size_t feed_count,
                                grapnel_error* (*tell)(void* user, const grapnel_answer* answer),
                                void* user) {
  return Guard({host, model, tell}, [&] {
    ASSIGN_OR_RETURN(const Model fed, model->Fed(feeds, feed_count));
    ASSIGN_OR_RETURN(const std::vector<TensorSupport> supports, SupportOf(fed, host->execution));
    for (const TensorSupport& support : supports) {
      const grapnel_answer answer = AnswerOf(support);
      RETURN_IF_ERROR(StatusOf(tell(user, &answer)));
    }
    return absl::OkStatus();
  });
}

grapnel_error* grapnel_model_parse_borrowing(const void* bytes, size_t size,
                                             const grapnel_loan* loans, size_t loan_count,
                                             const grapnel_load_options* options,
                                             grapnel_model** model) {
  return Guard({}, [&] {
    const std::vector<SharedBytes> borrowed = Borrow(loans, loan_count);
    if (bytes == nullptr || model == nullptr) return Invalid("an argument is null");
    RETURN_IF_ERROR(ListOf(loans, loan_count).status());
    ASSIGN_OR_RETURN(ModelRequest request, RequestOf(options));
    for (size_t i = 0; i < loan_count; ++i) {
      if (!request.lent_data.emplace(TextOr(loans[i].name), borrowed[i]).second)
        return Invalid("two loans are named ", Quoted(TextOr(loans[i].name)));
    }
    request.path = "<bytes>.onnx";
    const auto copy = std::make_shared<std::string>(static_cast<const char*>(bytes), size);
    request.bytes = {*copy, copy};
    Notes notes;
    ASSIGN_OR_RETURN(Model loaded, LoadModel(request, notes));
    *model = new grapnel_model(std::move(loaded), std::move(notes),
                               request.use != ModelRequest::kValues);
    return absl::OkStatus();
  });
}

grapnel_error* grapnel_session_run_hosted(grapnel_session* session, const grapnel_tensor* inputs,
                                          size_t input_count, const char* const* outputs,
                                          size_t output_count,
                                          const grapnel_run_callbacks* callbacks) {
  return Guard({session, callbacks}, [&] {
    RETURN_IF_ERROR(CheckStructSize("callbacks", callbacks->size, sizeof(grapnel_run_callbacks)));
    if (callbacks->place_output == nullptr) return Invalid("the callbacks need place_output");
    ASSIGN_OR_RETURN(const auto names, ListOf(outputs, output_count));
    std::vector<grapnel_tensor> buffers;
    buffers.reserve(names.size());
    for (const char* name : names) buffers.push_back({.name = name});
    std::function<bool()> is_cancelled;
    if (callbacks->is_cancelled != nullptr)
      is_cancelled = [callbacks] { return callbacks->is_cancelled(callbacks->user); };
    return RunSession(*session, inputs, input_count, absl::MakeSpan(buffers),
                      std::move(is_cancelled), [&](const Type& type, grapnel_tensor& output) {
                        SetType(type, output);
                        return StatusOf(callbacks->place_output(callbacks->user,
                                                                &output - buffers.data(), &output));
                      });
  });
}

}  // extern "C"
}  // namespace grapnel::library
