// Sessions. A small model runs in a few microseconds, so NumPy's arrays come and go without a line
// of Python for each.

#include <pthread.h>

#include <algorithm>
#include <list>

#include "nanobind/ndarray.h"
#include "nanobind/stl/map.h"
#include "nanobind/stl/pair.h"
#include "nanobind/stl/string.h"
#include "nanobind/stl/vector.h"
#include "python/calls.h"
#include "python/interrupt.h"

namespace grapnel {
namespace {

// A type's name ends in its bits, unless its elements take a byte.
size_t BytesOf(const auto& buffer) {
  const std::string_view name = kDTypeNames[buffer.dtype];
  return buffer.elements() * (name.ends_with("64")   ? 8
                              : name.ends_with("32") ? 4
                              : name.ends_with("16") ? 2
                                                     : 1);
}

// Each is imported from a DLPack capsule, and keeps its producer's memory alive.
using Exported = std::map<std::string, nb::ndarray<nb::ro>>;

grapnel_dtype DTypeOf(nb::dlpack::dtype dtype) {
  using enum nb::dlpack::dtype_code;
  const auto code = static_cast<nb::dlpack::dtype_code>(dtype.code);
  const std::map<nb::dlpack::dtype_code, std::string> kinds = {
      {Int, "i"}, {UInt, "u"}, {Float, "f"}, {Bfloat, "bf"}};
  if (dtype == nb::dtype<bool>()) return GRAPNEL_BOOL;
  if (dtype.lanes != 1 || !kinds.contains(code)) return GRAPNEL_UNKNOWN;
  return DTypeNamed(kinds.at(code) + std::to_string(dtype.bits));
}

template <typename Described>
std::vector<Described> Describe(const Exported& arrays) {
  std::vector<Described> tensors;
  for (const auto& [name, array] : arrays) {
    int64_t stride = 1;
    for (size_t axis = array.ndim(); axis-- > 0; stride *= array.shape_ptr()[axis]) {
      if (array.size() > 0 && array.shape(axis) > 1 && array.stride(axis) != stride)
        throw nb::value_error(("'" + name + "' must be dense and row-major").c_str());
    }
    tensors.push_back({name,
                       DTypeOf(array.dtype()),
                       {array.shape_ptr(), array.shape_ptr() + array.ndim()},
                       const_cast<void*>(array.data())});
  }
  return tensors;
}

// Of a buffer in the machine's own byte order, as the struct module spells it.
grapnel_dtype DTypeOf(const Py_buffer& buffer) {
  constexpr std::string_view kFormats = "?bhilqBHILQefd";
  constexpr grapnel_dtype kTypes[] = {
      GRAPNEL_BOOL, GRAPNEL_I8,  GRAPNEL_I16, GRAPNEL_I32, GRAPNEL_I64, GRAPNEL_I64, GRAPNEL_U8,
      GRAPNEL_U16,  GRAPNEL_U32, GRAPNEL_U64, GRAPNEL_U64, GRAPNEL_F16, GRAPNEL_F32, GRAPNEL_F64};
  const std::string_view format = buffer.format;
  const size_t at = format.size() == 1 ? kFormats.find(format) : format.npos;
  return at != format.npos ? kTypes[at] : GRAPNEL_UNKNOWN;
}

struct NumPy {
  nb::handle array_type, empty;
  std::vector<nb::handle> types;  // By grapnel_dtype.
};

// NumPy has no bf16, so that comes as its bits. The types narrower than a byte have one each.
NumPy ImportNumPy() {
  const nb::module_ numpy = nb::module_::import_("numpy");
  NumPy found{nb::object(numpy.attr("ndarray")).release(),
              nb::object(numpy.attr("empty")).release()};
  for (const std::string_view name : kDTypeNames) {
    const char kind = name == "bool" ? 'b' : name[0] == 'q' ? 'i' : name[0] == 'b' ? 'u' : name[0];
    const size_t bytes = BytesOf(Buffer{"", DTypeNamed(name)});
    found.types.push_back(numpy.attr("dtype")(kind + std::to_string(bytes)).release());
  }
  return found;
}
const NumPy* numpy = nullptr;

// A small result is copied, which is quicker than to tie an array to its owner.
nb::object ArrayOf(const Buffer& output, const Results& results) {
  constexpr size_t kMostCopiedBytes = 4096;
  const auto shape = nb::steal(PyTuple_New(std::ssize(output.shape)));
  for (Py_ssize_t axis = 0; const int64_t size : output.shape)
    PyTuple_SET_ITEM(shape.ptr(), axis++, nb::int_(size).release().ptr());
  const size_t bytes = BytesOf(output);
  if (bytes > kMostCopiedBytes) {
    const nb::capsule owner(new Results(results),
                            [](void* held) noexcept { delete static_cast<Results*>(held); });
    return numpy->array_type(shape, numpy->types[output.dtype],
                             nb::ndarray<nb::numpy, uint8_t>(output.data, {bytes}, owner));
  }
  nb::object array = numpy->empty(shape, numpy->types[output.dtype]);
  Py_buffer view{};
  if (PyObject_GetBuffer(array.ptr(), &view, PyBUF_WRITABLE) != 0) throw nb::python_error();
  std::copy_n(static_cast<const char*>(output.data), bytes, static_cast<char*>(view.buf));
  PyBuffer_Release(&view);
  return array;
}

// In a forked child, it is the thread that forked.
uint64_t main_thread = 0;

// Holds the feeds' memory in place during a run.
class Feeds {
 public:
  Feeds() = default;
  Feeds(const Feeds&) = delete;
  Feeds& operator=(const Feeds&) = delete;
  ~Feeds() {
    std::ranges::for_each(views_, [](Py_buffer& view) { PyBuffer_Release(&view); });
  }

  // False unless it is a Tensor, or a dense array of NumPy's own class in a type of ours.
  bool Add(nb::handle name, nb::handle value) {
    if (!value.type().is(numpy->array_type)) {
      if (nb::isinstance<Tensor>(value)) tensors.push_back(nb::cast<Tensor>(value));
      return nb::isinstance<Tensor>(value);
    }
    Py_buffer& view = views_.emplace_back();
    if (PyObject_GetBuffer(value.ptr(), &view, PyBUF_C_CONTIGUOUS | PyBUF_FORMAT) != 0) {
      PyErr_Clear();
      return false;
    }
    Tensor& tensor = tensors.emplace_back(
        Tensor{"", DTypeOf(view), {view.shape, view.shape + view.ndim}, view.buf});
    return nb::try_cast(name, tensor.name) && tensor.dtype != GRAPNEL_UNKNOWN;
  }

  std::vector<Tensor> tensors;

 private:
  std::list<Py_buffer> views_;
};

// The runs that have begun, which a session shares with those that have its state. The GIL guards
// it.
struct Runs {
  int64_t cancel_calls = 0;
  std::vector<Cancellation*> cancellations;
};

struct CancellableSession {
  Session session;
  std::shared_ptr<Runs> runs = std::make_shared<Runs>();
};

// Each run has a cancellation of its own, since Ctrl-C is for the main thread's alone. As with a
// system call, it starts again if Python's handler for that raises nothing.
Results Compute(const CancellableSession& self, const std::vector<Tensor>& inputs,
                const std::vector<Buffer>& buffers) {
  for (const int64_t cancel_calls = self.runs->cancel_calls;;) {
    Cancellation cancellation;
    if (self.runs->cancel_calls != cancel_calls) cancellation.Cancel();
    self.runs->cancellations.push_back(&cancellation);
    const std::shared_ptr<void> listed(
        nullptr, [&](void*) { std::erase(self.runs->cancellations, &cancellation); });
    std::optional<CancelOnInterrupt> interrupt;
    if (PyThread_get_thread_ident() == main_thread) interrupt.emplace(cancellation);
    Result<Results> results = [&] {
      const nb::gil_scoped_release unlocked;
      return self.session.Compute(inputs, buffers, &cancellation);
    }();
    if (!interrupt || !interrupt->Stop() || results.status().code() != GRAPNEL_CANCELLED)
      return Must(std::move(results));
    if (PyErr_CheckSignals() != 0) throw nb::python_error();
  }
}

// Gives the results that are not among `outputs`, and the names of those in bf16. It gives None,
// and runs nothing, if Feeds does not take a feed. The caller has checked that the outputs' arrays
// are writable.
nb::object Run(const CancellableSession& self, const nb::dict& given,
               const std::vector<Tensor>& outputs) {
  Feeds feeds;
  for (const auto& [name, value] : given) {
    if (!feeds.Add(name, value)) return nb::none();
  }
  std::vector<Buffer> buffers;
  buffers.reserve(outputs.size());
  for (const Tensor& output : outputs)
    buffers.push_back({output.name, output.dtype, output.shape, const_cast<void*>(output.data)});
  const Results results = Compute(self, feeds.tensors, buffers);
  const nb::dict arrays;
  nb::list in_bf16;
  for (size_t i = outputs.size(); i < results.outputs.size(); ++i) {
    const Buffer& output = results.outputs[i];
    const nb::str name = Decoded(output.name);
    arrays[name] = ArrayOf(output, results);
    if (output.dtype == GRAPNEL_BF16) in_bf16.append(name);
  }
  return nb::make_tuple(arrays, in_bf16);
}

void RunOnCard(const CancellableSession& self, const Exported& inputs,
               const std::vector<Tensor>& host_inputs, const Exported& outputs, uintptr_t stream) {
  const auto on_card = Describe<Tensor>(inputs);
  const auto buffers = Describe<Buffer>(outputs);
  const nb::gil_scoped_release unlocked;
  // NOLINTNEXTLINE(performance-no-int-to-ptr): Python holds a stream as a number.
  Check(self.session.RunOnCard(on_card, host_inputs, buffers, reinterpret_cast<void*>(stream)));
}

}  // namespace

void BindSession(nb::module_& module) {
  numpy = new NumPy(ImportNumPy());
  main_thread =
      nb::cast<uint64_t>(nb::module_::import_("threading").attr("main_thread")().attr("ident"));
  pthread_atfork(nullptr, nullptr, [] { main_thread = PyThread_get_thread_ident(); });
  nb::class_<CancellableSession>(module, "Session")
      .def_static(
          "create",
          [](const Model& model, const Options& options) {
            return CancellableSession{Must(Session::Create(model, options))};
          },
          Unlocked())
      .def("with_state",
           [](const CancellableSession& self, const std::map<std::string, std::string>& pairs) {
             return CancellableSession{Must(self.session.WithState(pairs)), self.runs};
           })
      .def("state",
           [](const CancellableSession& self) {
             std::vector<std::pair<Tensor, nb::bytes>> copies;
             for (const Tensor& value : self.session.State())
               copies.emplace_back(Tensor{value.name, value.dtype, value.shape},
                                   nb::bytes(value.data, BytesOf(value)));
             return copies;
           })
      .def("cancel",
           [](const CancellableSession& self) {
             ++self.runs->cancel_calls;
             std::ranges::for_each(self.runs->cancellations, &Cancellation::Cancel);
           })
      .def("run", Run)
      .def("run_on_card", RunOnCard);
}

}  // namespace grapnel
