// The C++ interface as grapnel._core, which is internal. The GIL is released for all real work.

#include "grapnel/grapnel.h"
#include "nanobind/nanobind.h"
#include "nanobind/ndarray.h"
#include "nanobind/stl/map.h"
#include "nanobind/stl/optional.h"
#include "nanobind/stl/pair.h"
#include "nanobind/stl/string.h"
#include "nanobind/stl/vector.h"
#include "python/calls.h"

namespace grapnel {
namespace {

using Array = nb::ndarray<nb::ro, nb::c_contig, nb::device::cpu>;

// Borrowed from the module.
PyObject* cancelled_error = nullptr;

void Raise(const std::exception_ptr& thrown, void*) {
  try {
    std::rethrow_exception(thrown);
  } catch (const Failure& failure) {
    const std::map<grapnel_code, PyObject*> types = {
        {GRAPNEL_INVALID, PyExc_ValueError},
        {GRAPNEL_NOT_FOUND, PyExc_FileNotFoundError},
        {GRAPNEL_UNSUPPORTED, PyExc_NotImplementedError},
        {GRAPNEL_EXHAUSTED, PyExc_MemoryError},
        {GRAPNEL_CANCELLED, cancelled_error}};
    PyErr_SetObject(types.contains(failure.code) ? types.at(failure.code) : PyExc_RuntimeError,
                    Decoded(failure.what()).ptr());
  }
}

std::string Copied(const nb::bytes& bytes) { return {bytes.c_str(), bytes.size()}; }

void BindValues(nb::module_& module) {
  nb::class_<Tensor>(module, "Tensor")
      .def(
          "__init__",
          [](Tensor* self, const std::string& name, const std::string& dtype,
             const std::optional<std::vector<int64_t>>& shape, const Array& array) {
            new (self) Tensor{name, DTypeNamed(dtype), shape.value_or(std::vector<int64_t>()),
                              array.data(), shape.has_value()};
          },
          nb::arg("name"), nb::arg("dtype"), nb::arg("shape").none(),
          nb::arg("array").none().noconvert(), nb::keep_alive<1, 5>())
      .def_prop_ro("name", [](const Tensor& tensor) { return Decoded(tensor.name); })
      .def_prop_ro("dtype",
                   [](const Tensor& tensor) { return std::string(kDTypeNames[tensor.dtype]); })
      .def_prop_ro("shape", [](const Tensor& tensor) {
        return tensor.ranked ? std::optional(tensor.shape) : std::nullopt;
      });
  nb::class_<Options>(module, "Options")
      .def(nb::init<>())
      .def_rw("device", &Options::device)
      .def_rw("precision", &Options::precision)
      .def_rw("runtime", &Options::runtime)
      .def_rw("threads", &Options::threads)
      .def_rw("optimize", &Options::optimize)
      .def_rw("winograd", &Options::winograd)
      .def_rw("disabled_passes", &Options::disabled_passes)
      .def_rw("target", &Options::target)
      .def_rw("verify", &Options::verify)
      .def_rw("require_verify", &Options::require_verify)
      .def_rw("tolerance", &Options::tolerance)
      .def_rw("opset", &Options::opset)
      .def_rw("fp16_cache", &Options::fp16_cache)
      .def_rw("fix_shapes", &Options::fix_shapes);
  nb::class_<LoadOptions>(module, "LoadOptions")
      .def("__init__", [](LoadOptions* self, const std::string& signature,
                          const std::vector<Tensor>& feeds, const std::vector<Tensor>& bindings,
                          const std::vector<std::string>& fetches, bool price_only,
                          const std::string& tags, const std::string& title) {
        new (self) LoadOptions{signature, feeds, bindings, fetches, {}, price_only, tags, title};
      });
  nb::class_<Cost>(module, "Cost")
      .def_ro("time_us", &Cost::time_us)
      .def_ro("low_us", &Cost::low_us)
      .def_ro("high_us", &Cost::high_us)
      .def_ro("macs", &Cost::macs)
      .def_ro("flops", &Cost::flops)
      .def_ro("bytes", &Cost::bytes)
      .def_ro("peak_bytes", &Cost::peak_bytes);
}

// Their fields have the names of the keywords in Python.
void BindQuestions(nb::module_& module) {
  nb::class_<TrainingOptions>(module, "TrainingOptions")
      .def(nb::init<>())
      .def_rw("freeze", &TrainingOptions::frozen)
      .def_rw("optimizer", &TrainingOptions::optimizer)
      .def_rw("gpus", &TrainingOptions::gpus)
      .def_rw("gpus_per_node", &TrainingOptions::gpus_per_node)
      .def_rw("node_gbps", &TrainingOptions::node_gigabytes_per_second)
      .def_rw("loss", &TrainingOptions::losses)
      .def_rw("weight_decay", &TrainingOptions::weight_decay)
      .def_rw("clip_norm", &TrainingOptions::clip_norm)
      .def_rw("lora", &TrainingOptions::lora)
      .def_rw("checkpoint", &TrainingOptions::checkpoint)
      .def_rw("parallel", &TrainingOptions::parallel)
      .def_rw("shard", &TrainingOptions::shard)
      .def_rw("micro_batches", &TrainingOptions::micro_batches)
      .def_rw("global_batch", &TrainingOptions::global_batch)
      .def_rw("framework", &TrainingOptions::framework)
      .def_rw("overlap_tp", &TrainingOptions::overlap_tp)
      .def_rw("fp8_row_scales", &TrainingOptions::fp8_row_scales)
      .def_rw("tokens", &TrainingOptions::tokens)
      .def_rw("prices", &TrainingOptions::prices);
  nb::class_<CapacityOptions>(module, "CapacityOptions")
      .def(nb::init<>())
      .def_rw("devices", &CapacityOptions::devices)
      .def_rw("precision", &CapacityOptions::precision)
      .def_rw("input_tokens", &CapacityOptions::input_tokens)
      .def_rw("output_tokens", &CapacityOptions::output_tokens)
      .def_rw("lengths", &CapacityOptions::lengths)
      .def_rw("batch", &CapacityOptions::batch)
      .def_rw("concurrency", &CapacityOptions::concurrency)
      .def_rw("rate", &CapacityOptions::rate)
      .def_rw("parallel", &CapacityOptions::parallel)
      .def_rw("replicas", &CapacityOptions::replicas)
      .def_rw("prefill_parallel", &CapacityOptions::prefill_parallel)
      .def_rw("prefill_replicas", &CapacityOptions::prefill_replicas)
      .def_rw("server", &CapacityOptions::server)
      .def_rw("max_step_tokens", &CapacityOptions::max_step_tokens)
      .def_rw("max_sequences", &CapacityOptions::max_sequences)
      .def_rw("memory_fraction", &CapacityOptions::memory_fraction)
      .def_rw("fp8_cache", &CapacityOptions::fp8_cache)
      .def_rw("mixed_steps", &CapacityOptions::mixed_steps)
      .def_rw("max_first_token_us", &CapacityOptions::max_first_token_us)
      .def_rw("max_per_token_us", &CapacityOptions::max_per_token_us)
      .def_rw("statistic", &CapacityOptions::statistic)
      .def_rw("max_gpus", &CapacityOptions::max_gpus)
      .def_rw("prices", &CapacityOptions::prices)
      .def_rw("curve", &CapacityOptions::curve)
      .def_rw("threads", &CapacityOptions::threads);
}

void BindModel(nb::module_& module) {
  nb::class_<Model>(module, "Model")
      .def_static("load",
                  [](const nb::bytes& path, const LoadOptions& options) {
                    const std::string copy = Copied(path);
                    const nb::gil_scoped_release unlocked;
                    return Must(Model::Load(copy, options));
                  })
      .def_static(
          "parse",
          [](const nb::bytes& bytes, const std::string& format, const LoadOptions& options) {
            const std::string_view view(bytes.c_str(), bytes.size());
            const nb::gil_scoped_release unlocked;
            return Must(Model::Parse(view, format, options));
          })
      .def("inputs", &Model::inputs)
      .def("outputs", &Model::outputs)
      .def(
          "with_trips",
          [](const Model& model, int64_t trips) { return Must(model.WithTrips(trips)); },
          Unlocked())
      .def(
          "with_dims",
          [](const Model& model, const std::map<std::string, int64_t>& dims) {
            return Must(model.WithDims(dims));
          },
          Unlocked())
      .def(
          "optimize",
          [](const Model& model, const Options& options, const std::vector<Tensor>& feeds) {
            std::string report;
            Model optimized = Must(model.Optimize(options, feeds, &report));
            return std::pair(std::move(optimized), std::move(report));
          },
          Unlocked())
      .def(
          "compare",
          [](const Model& model, const std::vector<std::string>& devices,
             const std::vector<std::string>& precisions, const std::vector<int64_t>& batches,
             double us, int64_t bytes, const std::string& prices, const Options& options,
             const std::vector<Tensor>& feeds) {
            return Must(
                model.Compare({devices, precisions, batches, us, bytes, prices}, options, feeds));
          },
          Unlocked())
      .def(
          "place",
          [](const Model& model, const std::vector<std::string>& devices, double gbps, double us,
             int64_t bytes, const Options& options, const std::vector<Tensor>& feeds) {
            return Must(model.Place({devices, gbps, us, bytes}, options, feeds));
          },
          Unlocked())
      .def(
          "bench",
          [](const Model& model, double seconds, int runs, bool profile, const Options& options,
             const std::vector<Tensor>& feeds) {
            return Must(model.Bench({seconds, runs, profile}, options, feeds));
          },
          Unlocked())
      .def(
          "calibrate",
          [](const Model& model, const std::string& output, double seconds, const Options& options,
             const std::vector<Tensor>& feeds) {
            return Must(model.Calibrate(output, seconds, options, feeds));
          },
          Unlocked())
      .def(
          "with_max_memory",
          [](const Model& model, int64_t bytes) { return Must(model.WithMaxMemory(bytes)); },
          Unlocked())
      .def(
          "with_parallel",
          [](const Model& model, const std::string& layout) {
            return Must(model.WithParallel(layout));
          },
          Unlocked())
      .def(
          "with_fp8_cache", [](const Model& model) { return Must(model.WithFp8Cache()); },
          Unlocked())
      .def(
          "training_step",
          [](const Model& model, const TrainingOptions& options) {
            return Must(model.TrainingStep(options));
          },
          Unlocked())
      .def(
          "capacity",
          [](const Model& model, const CapacityOptions& options) {
            return Must(model.Capacity(options));
          },
          Unlocked())
      .def(
          "quantize",
          [](const Model& model, const std::vector<Tensor>& data, const std::string& weights,
             int64_t block, bool float_activations, bool full_range, double max_error, bool explain,
             const std::optional<nb::callable>& progress, const Options& options) {
            const auto tell = [&](const std::string& stage, int64_t done, int64_t total) {
              const nb::gil_scoped_acquire locked;
              try {
                if (progress) (*progress)(stage, done, total);
              } catch (nb::python_error& error) {
                error.discard_as_unraisable("progress");
              }
            };
            const nb::gil_scoped_release unlocked;
            std::string report;
            Model quantized = Must(model.Quantize(
                {data, weights, block, max_error, float_activations, explain, tell, full_range},
                options, &report));
            return std::pair(std::move(quantized), std::move(report));
          },
          nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg(),
          nb::arg().none(), nb::arg())
      .def("save",
           [](const Model& model, const nb::bytes& path) {
             const std::string copy = Copied(path);
             const nb::gil_scoped_release unlocked;
             Check(model.Save(copy));
           })
      .def("serialize", [](const Model& model) {
        const std::string bytes = [&] {
          const nb::gil_scoped_release unlocked;
          return Must(model.Serialize());
        }();
        return nb::bytes(bytes.data(), bytes.size());
      });
}

void BindEstimator(nb::module_& module) {
  module.def(
      "calibrate",
      [](const std::string& output, double seconds, int threads,
         const std::vector<std::string>& timings, const std::vector<std::string>& cards,
         const std::string& credit) {
        return Must(Calibrate({output, seconds, threads, timings, cards, credit}));
      },
      Unlocked());
  nb::class_<Batches>(module, "Batches")
      .def(
          "price", [](const Batches& batches, int64_t batch) { return Must(batches.Price(batch)); },
          Unlocked())
      .def(
          "largest",
          [](const Batches& batches, double us, int64_t bytes) {
            return Must(batches.Largest(us, bytes));
          },
          Unlocked());
  nb::class_<Estimator>(module, "Estimator")
      .def_static(
          "create", [](const Options& options) { return Must(Estimator::Create(options)); },
          Unlocked())
      .def_static(
          "parse", [](const std::string& text) { return Must(Estimator::Parse(text)); }, Unlocked())
      .def(
          "serialize", [](const Estimator& estimator) { return Must(estimator.Serialize()); },
          Unlocked())
      .def("memory_bytes", &Estimator::memory_bytes)
      .def("price_op",
           [](const Estimator& estimator, const std::string& op, const std::vector<Tensor>& inputs,
              const Attributes& attributes) {
             return Must(estimator.PriceOp(op, inputs, attributes));
           })
      .def(
          "price",
          [](const Estimator& estimator, const Model& model, const std::vector<Tensor>& feeds) {
            std::string report;
            Must(estimator.Price(model, feeds, &report));
            return report;
          },
          Unlocked())
      .def(
          "diff",
          [](const Estimator& estimator, const Model& before, const Model& after,
             const std::vector<Tensor>& feeds, std::optional<double> max_slowdown) {
            return Must(estimator.Diff(before, after, feeds, max_slowdown));
          },
          nb::arg(), nb::arg(), nb::arg(), nb::arg().none(), Unlocked())
      .def(
          "totals",
          [](const Estimator& estimator, const Model& model, const std::vector<Tensor>& feeds) {
            return Must(estimator.Price(model, feeds));
          },
          Unlocked())
      .def(
          "batches",
          [](const Estimator& estimator, const Model& model, const std::vector<Tensor>& feeds) {
            return Must(estimator.BatchesOf(model, feeds));
          },
          Unlocked());
}

}  // namespace
}  // namespace grapnel

NB_MODULE(_core, module) {
  nanobind::set_leak_warnings(false);
  module.attr("version") = grapnel_version();
  module.attr("Cancelled") = nanobind::steal(grapnel::cancelled_error = PyErr_NewException(
                                                 "grapnel.Cancelled", PyExc_RuntimeError, nullptr));
  nanobind::register_exception_translator(grapnel::Raise);
  grapnel::BindValues(module);
  grapnel::BindQuestions(module);
  grapnel::BindModel(module);
  grapnel::BindEstimator(module);
  grapnel::BindSession(module);
}
