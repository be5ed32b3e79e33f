#include <cstring>

#include "kernels/cpu/families.h"
#include "kernels/cpu/strided.h"
#include "plan/ops/op_geometry.h"

namespace grapnel::cpu {
namespace {

constexpr int kZero = -1;

struct Copy {
  int operand;  // Or kZero.
  int output;
  PairedViews views;
  int64_t nested_at = -1;  // The operand needs no copy if it lies at this element of the output.
};

StridedView Pitched(const Ints& dims, int64_t pitch) {
  Ints padded = dims;
  if (pitch > 0) padded.back() = pitch;
  return {dims, StridesOf(padded)};
}

struct Indices {
  const void* data;
  DType dtype;

  int64_t operator()(int64_t i) const {
    return dtype == DType::kI64 ? static_cast<const int64_t*>(data)[i]
                                : static_cast<const int32_t*>(data)[i];
  }
};

struct MovementKernels {
  const Task& task;

  Prepared Copies(std::vector<Copy> copies) const {
    return Infallible(
        [copies = std::move(copies), size = SizeOf(task.out[0].dtype)](const Buffers& buffers) {
          static constexpr uint64_t kZeroBits = 0;
          for (const Copy& copy : copies) {
            if (copy.nested_at >= 0 && buffers.In(copy.operand) == buffers.Out() + copy.nested_at)
              continue;
            copy.views.Copy(copy.operand == kZero ? &kZeroBits : buffers.in[copy.operand],
                            buffers.out[copy.output], size);
          }
        });
  }

  Prepared Join(size_t parts, int axis, bool adds_axis) const {
    StridedView target = Pitched(task.OutSizes(), task.out_pitch);
    std::vector<Copy> copies;
    for (size_t part = 0; part < parts; ++part) {
      target.dims[axis] = adds_axis ? 1 : task.InSizes(part)[axis];
      const int64_t pitch = task.in_pitches.empty() ? 0 : task.in_pitches[part];
      copies.push_back({static_cast<int>(part),
                        0,
                        {Pitched(target.dims, pitch), target},
                        pitch > 0 ? target.offset : -1});
      target.offset += target.dims[axis] * target.strides[axis];
    }
    return Copies(std::move(copies));
  }
  Prepared operator()(const op::Concat&) const {
    const int64_t axis = task.in.back().KnownInts()->front();
    return Join(task.in.size() - 1, *ResolveAxis(axis, task.out[0].shape.rank()), false);
  }
  Prepared operator()(const op::Pack& pack) const {
    return Join(task.in.size(), *ResolveAxis(pack.axis, task.out[0].shape.rank()), true);
  }

  Prepared operator()(const op::Pad&) const {
    const Ints pads = *task.in[1].KnownInts();
    // Peel the margins off one axis after another; what remains is the input's place.
    StridedView inside = StridedView::Dense(task.OutSizes());
    std::vector<Copy> copies;
    for (size_t axis = 0; axis < inside.dims.size(); ++axis) {
      const int64_t before = pads[2 * axis], size = task.InSizes(0)[axis];
      for (const bool trailing : {false, true}) {
        StridedView margin = inside;
        margin.dims[axis] = pads[2 * axis + trailing];
        if (trailing) margin.offset += (before + size) * inside.strides[axis];
        copies.push_back({task.in.size() == 3 ? 2 : kZero,
                          0,
                          {StridedView::Broadcasting({}, margin.dims), margin}});
      }
      inside.dims[axis] = size;
      inside.offset += before * inside.strides[axis];
    }
    copies.push_back({0, 0, {StridedView::Dense(inside.dims), inside}});
    return Copies(std::move(copies));
  }

  Prepared operator()(const op::Gather& gather) const {
    const Ints sizes = task.InSizes(0);
    const int axis = *ResolveAxis(task.in[2].KnownInts()->front(), std::ssize(sizes));
    const int64_t rows = sizes[axis], outer = Product(sizes, 0, axis),
                  picks = Product(task.InSizes(1)), row = Product(sizes, axis + 1),
                  row_bytes = row * SizeOf(task.out[0].dtype);
    return Kernel{[=, dtype = task.in[1].dtype()](const Buffers& buffers) {
      const Indices index{buffers.in[1], dtype};
      for (int64_t i = 0; i < picks; ++i) {
        if (index(i) < (gather.wraps ? -rows : 0) || index(i) >= rows)
          return Invalid("index ", index(i), " is outside an axis of ", rows);
      }
      ParallelFor(outer * picks, row, [&](int64_t begin, int64_t end, int) {
        const auto copy = [&](auto bytes) {
          for (int64_t i = begin, pick = begin % picks, first = begin / picks * rows; i < end;
               ++i) {
            const int64_t given = index(pick), from = first + given + (given < 0 ? rows : 0);
            std::memcpy(static_cast<char*>(buffers.out[0]) + i * bytes,
                        static_cast<const char*>(buffers.in[0]) + from * bytes, bytes);
            if (++pick == picks) pick = 0, first += rows;
          }
        };
        // Single floats are moved without a call.
        row_bytes == sizeof(float) ? copy(std::integral_constant<int64_t, sizeof(float)>())
                                   : copy(row_bytes);
      });
      return absl::OkStatus();
    }};
  }

  Prepared operator()(const op::GatherNd& gather) const {
    const Ints sizes = task.InSizes(0), listing = task.InSizes(1);
    const int64_t depth = listing.back(), points = Product(listing, 0, listing.size() - 1),
                  per_batch = Product(listing, gather.batch_dims, listing.size() - 1),
                  slice = Product(sizes, gather.batch_dims + depth),
                  bytes = slice * SizeOf(task.out[0].dtype);
    const Ints axes(sizes.begin() + gather.batch_dims, sizes.begin() + gather.batch_dims + depth);
    return Kernel{[=, dtype = task.in[1].dtype()](const Buffers& buffers) {
      const Indices index{buffers.in[1], dtype};
      for (int64_t point = 0, i = 0; point < points; ++point) {
        for (const int64_t size : axes) {
          if (const int64_t given = index(i++); given < -size || given >= size)
            return Invalid("index ", given, " is outside an axis of ", size);
        }
      }
      if (bytes == 0) return absl::OkStatus();
      ParallelFor(points, slice + depth, [&](int64_t begin, int64_t end, int) {
        for (int64_t point = begin, i = begin * depth; point < end; ++point) {
          int64_t from = point / per_batch;
          for (const int64_t size : axes) {
            const int64_t given = index(i++);
            from = from * size + given + (given < 0 ? size : 0);
          }
          std::memcpy(static_cast<char*>(buffers.out[0]) + point * bytes,
                      static_cast<const char*>(buffers.in[0]) + from * bytes, bytes);
        }
      });
      return absl::OkStatus();
    }};
  }

  Prepared operator()(const op::Patches&) const {
    const Geometry geometry = GeometryOf(task.op, task.in, task.out);
    const int64_t pixel_bytes = geometry.in_channels * SizeOf(task.out[0].dtype);
    return Infallible([=](const Buffers& buffers) {
      const int64_t taps = geometry.taps(), pixels = geometry.output_pixels();
      ParallelFor(
          geometry.batch * pixels, taps * geometry.in_channels,
          [&](int64_t begin, int64_t end, int) {
            for (int64_t i = begin; i < end; ++i) {
              const auto* image = static_cast<const char*>(buffers.in[0]) +
                                  i / pixels * geometry.input_pixels() * pixel_bytes;
              auto* patch = static_cast<char*>(buffers.out[0]) + i * taps * pixel_bytes;
              int64_t filled = 0;
              const auto pad_until = [&](int64_t tap) {
                if (tap > filled)
                  std::memset(patch + filled * pixel_bytes, 0, (tap - filled) * pixel_bytes);
                filled = tap + 1;
              };
              geometry.ForEachTap(i % pixels, [&](int64_t tap, int64_t pixel) {
                pad_until(tap);
                std::memcpy(patch + tap * pixel_bytes, image + pixel * pixel_bytes, pixel_bytes);
              });
              pad_until(taps);
            }
          });
    });
  }
};

}  // namespace

std::optional<Prepared> Movement(const Task& task) {
  const std::optional<Rearrangement> moved = AsRearrangement(task.op, Operands(task.in), task.out);
  if (!moved) return VisitIfHandled<Prepared>(MovementKernels{task}, task.op);
  std::vector<Copy> copies;
  for (const StridedView& view : moved->outputs) {
    copies.push_back(
        {moved->source, static_cast<int>(copies.size()), {view, StridedView::Dense(view.dims)}});
  }
  return MovementKernels{task}.Copies(std::move(copies));
}

}  // namespace grapnel::cpu
