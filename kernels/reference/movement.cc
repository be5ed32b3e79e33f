#include <algorithm>
#include <cstring>

#include "base/memory.h"
#include "graph/addressing/geometry.h"
#include "graph/addressing/interpolation.h"
#include "kernels/reference/families.h"

namespace grapnel::reference {
namespace {

constexpr int64_t kNowhere = -1;

// Fills each run of `run` elements from run number source_of(position), or with `filler`.
absl::StatusOr<Tensor> Pick(const Tensor& source, const Ints& dims, int64_t run, auto source_of,
                            std::string_view filler = {}) {
  ASSIGN_OR_RETURN(Tensor result, Tensor::Allocate(source.dtype(), dims));
  const int64_t size = run * SizeOf(source.dtype());
  const char* from = source.bytes().view.data();
  char* to = result.mutable_data<char>();
  for (int64_t i = 0, count = run == 0 ? 0 : result.elements() / run; i < count; ++i, to += size) {
    const int64_t at = source_of(i);
    if (at == kNowhere && filler.empty()) {
      std::memset(to, 0, size);
    } else {
      std::memcpy(to, at == kNowhere ? filler.data() : from + at * size, size);
    }
  }
  return result;
}

struct MovementKernels : Call {
  Evaluated Picked(int64_t run, auto source_of, std::string_view filler = {}) const {
    ASSIGN_OR_RETURN(Tensor result, Pick(in[0], OutSizes(), run, source_of, filler));
    return Tensors{result};
  }

  Evaluated Join(size_t parts, int axis) const {
    ASSIGN_OR_RETURN(Tensor result, Tensor::Allocate(out[0].dtype, OutSizes()));
    const int64_t rows = Product(OutSizes(), 0, axis);
    char* to = result.mutable_data<char>();
    for (int64_t row = 0; row < rows; ++row) {
      for (size_t part = 0; part < parts; ++part) {
        const std::string_view bytes = in[part].bytes().view;
        to = std::ranges::copy(bytes.substr(row * (bytes.size() / rows), bytes.size() / rows), to)
                 .out;
      }
    }
    return Tensors{result};
  }
  Evaluated operator()(const op::Concat&) const {
    return Join(in.size() - 1, *ResolveAxis(in.back().ToInts()[0], out[0].shape.rank()));
  }
  Evaluated operator()(const op::Pack& pack) const {
    return Join(in.size(), *ResolveAxis(pack.axis, out[0].shape.rank()));
  }

  absl::StatusOr<Ints> IndicesInto(int64_t size, bool wraps) const {
    Ints indices = in[1].ToInts();
    for (int64_t& index : indices) {
      if (index < (wraps ? -size : 0) || index >= size)
        return Invalid("index ", index, " is outside an axis of ", size);
      if (index < 0) index += size;
    }
    return indices;
  }
  Evaluated operator()(const op::GatherElements& gather) const {
    const int axis = *ResolveAxis(gather.axis, in[0].dims().size());
    ASSIGN_OR_RETURN(const Ints indices, IndicesInto(in[0].dims()[axis], /*wraps=*/true));
    StridedView others{OutSizes(), StridesOf(in[0].dims())};
    const int64_t stride = std::exchange(others.strides[axis], 0);
    return Picked(1, [&](int64_t i) { return others.At(i) + indices[i] * stride; });
  }
  Evaluated operator()(const op::Interpolate& resample) const {
    Reals x = in[0].ToReals();
    for (const AxisTaps& taps : PlanInterpolation(resample, in[0].dims(), OutSizes(), in[1])) {
      const int64_t rows = taps.outer * taps.output;
      RETURN_IF_ERROR(CheckFitsInMemory(SaturatingMul(rows, taps.inner * 2 * sizeof(double))));
      Reals y(rows * taps.inner);
      taps.Apply(x.data(), y.data(), 0, rows);
      x = std::move(y);
    }
    return Tensors{Make(x)};
  }
  Evaluated operator()(const op::Gather& gather) const {
    const Ints& dims = in[0].dims();
    const int64_t given = in[2].ToInts()[0];
    const int axis = *ResolveAxis(given == 0 ? gather.batch_dims : given, dims.size());
    ASSIGN_OR_RETURN(const Ints indices, IndicesInto(dims[axis], gather.wraps));
    const int64_t outer = Product(dims, gather.batch_dims, axis),
                  picks = Product(in[1].dims(), gather.batch_dims);
    return Picked(Product(dims, axis + 1), [&](int64_t i) {
      return i / picks * dims[axis] + indices[i / picks / outer * picks + i % picks];
    });
  }
  Evaluated operator()(const op::Stitch&) const {
    ASSIGN_OR_RETURN(Tensor result, Tensor::Allocate(out[0].dtype, OutSizes()));
    std::memset(result.mutable_data(), 0, out[0].bytes());
    const int64_t row = out[0].bytes() / OutSizes()[0];
    for (size_t pair = 0; pair < in.size() / 2; ++pair) {
      const char* from = in[in.size() / 2 + pair].data<char>();
      for (int64_t target : in[pair].ToInts()) {
        std::memcpy(result.mutable_data<char>() + target * row, std::exchange(from, from + row),
                    row);
      }
    }
    return Tensors{result};
  }
  Evaluated operator()(const op::Pad& pad) const {
    const Ints pads = in[1].ToInts(), dims = OutSizes(), strides = StridesOf(in[0].dims());
    const int64_t repeats_edge = pad.mode == PadMode::kSymmetric;
    // Trailing axes without padding are copied whole, unless they are to be filled with a value.
    size_t rank = dims.size();
    while (in.size() == 2 && rank > 0 && dims[rank - 1] == in[0].dims()[rank - 1]) --rank;
    const int64_t run = Product(dims, rank);
    const auto source_of = [&](int64_t position) {
      int64_t source = 0;
      for (size_t axis = rank; axis-- > 0; position /= dims[axis]) {
        const int64_t size = in[0].dims()[axis];
        int64_t index = position % dims[axis] - pads[2 * axis];
        if ((index < 0 || index >= size) && pad.mode == PadMode::kConstant) return kNowhere;
        if (index < 0) index = -index - repeats_edge;
        if (index >= size) index = 2 * size - index - 2 + repeats_edge;
        source += index * strides[axis];
      }
      return source / run;
    };
    return Picked(run, source_of, in.size() == 3 ? in[2].bytes().view : "");
  }
  Evaluated operator()(const op::SpaceToBatch&) const {
    const Ints block = in[1].ToInts(), pads = in[2].ToInts(), dims = OutSizes();
    const Ints& space = in[0].dims();
    const int64_t pixels = Product(dims, 1, block.size() + 1);
    return Picked(Product(dims, block.size() + 1), [&](int64_t position) {
      const int64_t batch = position / pixels;
      int64_t phase = batch / space[0], source = 0, stride = 1;
      for (size_t i = block.size(); i-- > 0;
           position /= dims[i + 1], phase /= block[i], stride *= space[i + 1]) {
        const int64_t index = position % dims[i + 1] * block[i] + phase % block[i] - pads[2 * i];
        if (index < 0 || index >= space[i + 1]) return kNowhere;
        source += index * stride;
      }
      return source + batch % space[0] * stride;
    });
  }
  Evaluated operator()(const op::BatchToSpace&) const {
    const Ints block = in[1].ToInts(), crops = in[2].ToInts(), dims = OutSizes();
    return Picked(Product(dims, block.size() + 1), [&](int64_t position) {
      int64_t phase = 0, phases = 1, source = 0, stride = 1;
      for (size_t i = block.size(); i-- > 0;
           position /= dims[i + 1], phases *= block[i], stride *= in[0].dims()[i + 1]) {
        const int64_t index = position % dims[i + 1] + crops[2 * i];
        phase += index % block[i] * phases;
        source += index / block[i] * stride;
      }
      return source + (phase * dims[0] + position) * stride;
    });
  }
  Evaluated operator()(const op::Patches& patches) const {
    const Geometry geometry = Geometry::OfWindow(patches.window, in[0].dims(), patches.size);
    Ints sources(geometry.batch * geometry.output_pixels() * geometry.taps(), kNowhere);
    for (int64_t i = 0; i < geometry.batch * geometry.output_pixels(); ++i) {
      geometry.ForEachTap(i % geometry.output_pixels(), [&](int64_t tap, int64_t pixel) {
        sources[i * geometry.taps() + tap] =
            i / geometry.output_pixels() * geometry.input_pixels() + pixel;
      });
    }
    return Picked(geometry.in_channels, [&](int64_t i) { return sources[i]; });
  }
  Evaluated operator()(const op::Resize& resize) const {
    const Ints &from = in[0].dims(), to = OutSizes();
    const int64_t channels = to[3];
    const auto row_at = [&](int64_t pixel) {
      return SampleAt(resize, pixel / to[2] % to[1], from[1], to[1]);
    };
    const auto column_at = [&](int64_t pixel) {
      return SampleAt(resize, pixel % to[2], from[2], to[2]);
    };
    const auto source = [&](int64_t pixel, int64_t row, int64_t column) {
      return (pixel / to[2] / to[1] * from[1] + row) * from[2] + column;
    };
    if (!resize.bilinear) {
      return Picked(channels, [&](int64_t pixel) {
        return source(pixel, row_at(pixel).low, column_at(pixel).low);
      });
    }
    const Reals x = in[0].ToReals();
    Reals y(OutElements());
    for (int64_t pixel = 0; pixel < Product(to, 0, 3); ++pixel) {
      const ResizeSample row = row_at(pixel), column = column_at(pixel);
      const double *top = &x[source(pixel, row.low, 0) * channels],
                   *bottom = &x[source(pixel, row.high, 0) * channels];
      for (int64_t c = 0; c < channels; ++c) {
        const auto along = [&](const double* line) {
          const double left = line[column.low * channels + c];
          return left + (line[column.high * channels + c] - left) * column.weight;
        };
        y[pixel * channels + c] = along(top) + (along(bottom) - along(top)) * row.weight;
      }
    }
    return Tensors{Make(y)};
  }
};

}  // namespace

absl::StatusOr<Tensor> Rearrange(const Tensor& source, const StridedView& view, const Ints& dims) {
  ASSIGN_OR_RETURN(Tensor result, Tensor::Allocate(source.dtype(), dims));
  VisitStorage(source.dtype(), [&]<typename Stored>(Stored) {
    const char* from = source.bytes().view.data();
    Stored* to = result.mutable_data<Stored>();
    const int64_t count = result.elements(), run = view.dims.empty() ? 1 : view.dims.back(),
                  step = view.dims.empty() ? 0 : view.strides.back();
    for (int64_t row = 0; row < count; row += run) {
      for (int64_t i = 0, at = view.At(row); i < run; ++i, at += step)
        std::memcpy(to + row + i, from + at * sizeof(Stored), sizeof(Stored));
    }
  });
  return result;
}

std::optional<Evaluated> Movement(const Call& call) {
  std::vector<Facts> facts;
  facts.reserve(call.in.size());
  for (const Tensor& tensor : call.in) facts.push_back(Facts::Of(tensor));
  const std::optional<Rearrangement> moved = AsRearrangement(call.op, Operands(facts), call.out);
  if (!moved) return VisitIfHandled<Evaluated>(MovementKernels{call}, call.op);
  Tensors results;
  for (size_t i = 0; i < call.out.size(); ++i) {
    ASSIGN_OR_RETURN(results.emplace_back(),
                     Rearrange(call.in[moved->source], moved->outputs[i], call.OutSizes(i)));
  }
  return results;
}

}  // namespace grapnel::reference
