// What a runtime that hosts Grapnel needs beside grapnel/c_api.h, whose rules hold here too: to ask
// what is supported, to lend its weights, threads and memory, and to hear what happens.

#ifndef GRAPNEL_HOSTING_H_
#define GRAPNEL_HOSTING_H_

#include "grapnel/c_api.h"

#ifdef __cplusplus
extern "C" {
#endif

// What a host lends. Each is left zero for Grapnel's own, and must outlast all that is made with
// it.

typedef struct grapnel_pool {
  void* user;
  // Calls task(work, 0) to task(work, count - 1), each once, and returns when all have. It may use
  // any threads and any order. It is called only on a thread that is running or preparing a
  // session.
  void (*run)(void* user, int32_t count, void (*task)(void* work, int32_t index), void* work);
} grapnel_pool;

// For a session's arenas, scratch memory, results, and folded and packed weights.
typedef struct grapnel_allocator {
  void* user;
  void* (*allocate)(void* user, size_t bytes, size_t alignment);  // NULL if there is no room.
  void (*deallocate)(void* user, void* memory);
} grapnel_allocator;

typedef enum grapnel_severity { GRAPNEL_INFO, GRAPNEL_WARNING } grapnel_severity;

// Hears of each plan that a session makes, and of a profile that does not suit this machine.
typedef struct grapnel_log {
  void* user;
  void (*write)(void* user, grapnel_severity severity, const char* message);
} grapnel_log;

typedef struct grapnel_services {
  size_t size;  // The struct's sizeof.
  grapnel_pool pool;
  grapnel_allocator allocator;
  grapnel_log log;
} grapnel_services;

// A host is those services, and the options of its sessions. It never changes, and may be shared.

typedef struct grapnel_host grapnel_host;

// The options' device may also be the path of this machine's profile, which then picks the kernels.
// With a pool, `threads` should be as many as it has, and each core may have a run of its own.
grapnel_error* grapnel_host_new(const grapnel_options* options, const grapnel_services* services,
                                grapnel_host** host);
// The session does not need the host to stay. Where its inputs grow by one from run to run, as a
// decoder's caches do, it makes one plan for all lengths.
grapnel_error* grapnel_host_session_new(const grapnel_host* host, const grapnel_model* model,
                                        grapnel_session** session);
void grapnel_host_free(grapnel_host* host);

// Support

typedef enum grapnel_support {
  GRAPNEL_SUPPORTED,
  // Grapnel knows the op, but not with these attributes or types, or cannot tell before a run.
  GRAPNEL_UNSUPPORTED_FORM,
  GRAPNEL_UNSUPPORTED_OP,
} grapnel_support;

// The answer for the node of a model's file that gives `tensor`. A node with several outputs may
// get one for each, and is supported if all say so. Its time is counted once among them.
typedef struct grapnel_answer {
  grapnel_tensor tensor;  // Its name in the file, and its type at the sizes that were asked about.
  grapnel_support support;
  const char* reason;   // Empty if it is supported.
  const char* caveat;   // Why another runtime may give other results, as for random ops, or empty.
  double time_us;       // In the optimized model. What is fused counts for the fusion's main op.
  double reference_us;  // How much of that is spent on the slow reference kernels.
  double copy_us;       // The price of one pass that reads and writes the tensor.
} grapnel_answer;

// Tells of each node that an output needs whether this host's sessions could run it, producers
// first. The answer for a branch or a loop covers its bodies. Sizes that `feeds` leave open are
// assumed.
grapnel_error* grapnel_host_ask(const grapnel_host* host, const grapnel_model* model,
                                const grapnel_tensor* feeds, size_t feed_count,
                                grapnel_error* (*tell)(void* user, const grapnel_answer* answer),
                                void* user);

// Borrowed weights

// Memory that Grapnel reads where it lies. It must not change until `release` is called, which
// happens once, on any thread, even after a failure. That is when no model or session reads it any
// more, and so may be as soon as a session has packed it. `release` may be NULL.
typedef struct grapnel_loan {
  const char* name;
  const void* data;
  size_t size;
  void* user;
  void (*release)(void* user);
} grapnel_loan;

// Parses an ONNX model whose external data is in memory: a tensor's `location` is a loan's name.
grapnel_error* grapnel_model_parse_borrowing(const void* bytes, size_t size,
                                             const grapnel_loan* loans, size_t loan_count,
                                             const grapnel_load_options* options,
                                             grapnel_model** model);

// Runs

typedef struct grapnel_run_callbacks {
  size_t size;  // The struct's sizeof.
  void* user;
  // Gets an output's position, type and sizes, and sets its data. Where a plan knows the sizes,
  // this comes before the run, and kernels write there. Otherwise it comes after, for a copy.
  grapnel_error* (*place_output)(void* user, size_t position, grapnel_tensor* output);
  bool (*is_cancelled)(void* user);  // Asked before each node. It may be NULL.
} grapnel_run_callbacks;

// As grapnel_session_run(), for a host that allocates each output once it is told its sizes.
grapnel_error* grapnel_session_run_hosted(grapnel_session* session, const grapnel_tensor* inputs,
                                          size_t input_count, const char* const* outputs,
                                          size_t output_count,
                                          const grapnel_run_callbacks* callbacks);

#ifdef __cplusplus
}
#endif

#endif  // GRAPNEL_HOSTING_H_
