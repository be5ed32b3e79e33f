#include "kernels/cuda/recipe.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "base/status.h"

namespace grapnel::cuda {
namespace {

constexpr int64_t kTemporaryAlignment = 256;

std::byte* AddressOf(const Slot& slot, const Addresses& at) {
  switch (slot.kind) {
    case Slot::kOperand:
      return at.operands[slot.at];
    case Slot::kOutput:
      return at.outputs[slot.at];
    case Slot::kScratch:
      return at.scratch + slot.at;
    case Slot::kKept:
      return at.kept[slot.at];
    case Slot::kFault:
      return at.fault;
    default:
      return nullptr;
  }
}

// The same walk in groups of lanes, if each view has whole and aligned ones.
std::optional<Walk<2>> InWideGroups(Walk<2> walk) {
  const auto divide = [](int& number) {
    return std::exchange(number, number / kWide) % kWide == 0;
  };
  bool fits = divide(walk.dims[0]);
  for (int view = 0; view < 2; ++view) {
    fits &= walk.strides[view][0] == 1 && divide(walk.offsets[view]);
    for (int axis = 1; axis < kMaxAxes; ++axis) fits &= divide(walk.strides[view][axis]);
  }
  return fits ? std::optional(walk) : std::nullopt;
}

}  // namespace

bool IsDense(const StridedView& view) {
  const Ints dense = StridesOf(view.dims);
  for (size_t axis = 0; axis < dense.size(); ++axis) {
    if (view.dims[axis] != 1 && view.strides[axis] != dense[axis]) return false;
  }
  return view.offset == 0;
}

void Recipe::Refuse(std::string_view reason) { status_.Update(Unsupported(reason)); }

Slot Recipe::Temporary(int64_t count, Element element, bool constant) {
  const int64_t bytes = SaturatingMul(count, BytesOf(element));
  if (constant) {
    kept_.push_back({bytes});
    setup_.emplace_back();
    return {Slot::kKept, std::ssize(kept_) - 1, element, constant};
  }
  const Slot slot{Slot::kScratch, scratch_bytes_, element};
  scratch_bytes_ = SaturatingAdd(scratch_bytes_, RoundUp(bytes, kTemporaryAlignment));
  return slot;
}

void Recipe::Launch(const OwnKernel& kernel, int64_t threads, std::vector<Slot> slots) {
  if (threads > INT32_MAX) return Refuse("a tensor of 2^31 elements");
  if (threads == 0) return;
  has_fast_kernel_ |= std::holds_alternative<FastKernel>(kernel);
  auto& actions = slots[0].kind == Slot::kKept ? setup_[slots[0].at] : each_run_;
  actions.push_back({kernel, static_cast<int>(threads), std::move(slots)});
}

void Recipe::Call(const Engine& engine, std::vector<Slot> slots) {
  slots.resize(kLibraryArgumentCount);
  slots[kWorkspace] = Temporary(engine.workspace_bytes, Element::kU8);
  each_run_.push_back({engine, 0, std::move(slots)});
}

template <int kViews>
Walk<kViews> Recipe::WalkOf(const StridedView (&views)[kViews]) {
  Walk<kViews> walk;
  int axes = 0;
  for (size_t axis = views[0].dims.size(); axis-- > 0;) {
    const int64_t size = views[0].dims[axis];
    if (size == 1) continue;
    bool continues = axes > 0;
    for (int view = 0; view < kViews && continues; ++view)
      continues =
          views[view].strides[axis] == int64_t{walk.strides[view][axes - 1]} * walk.dims[axes - 1];
    if (continues) {
      walk.dims[axes - 1] *= size;
    } else if (axes == kMaxAxes) {
      Refuse("this many axes");
    } else {
      for (int view = 0; view < kViews; ++view)
        walk.strides[view][axes] = views[view].strides[axis];
      walk.dims[axes++] = size;
    }
  }
  for (int view = 0; view < kViews; ++view) walk.offsets[view] = views[view].offset;
  return walk;
}
template Walk<1> Recipe::WalkOf(const StridedView (&)[1]);
template Walk<2> Recipe::WalkOf(const StridedView (&)[2]);
template Walk<3> Recipe::WalkOf(const StridedView (&)[3]);

void Recipe::CopyView(Slot to, const StridedView& to_view, Slot from,
                      const StridedView& from_view) {
  CopyViews({{to, to_view, from, from_view}});
}

void Recipe::CopyViews(const std::vector<ViewCopy>& copies) {
  WideCopies batch;
  std::vector<Slot> slots;
  int64_t threads = 0;
  const auto launch_batch = [&] {
    Launch(std::exchange(batch, {}), std::exchange(threads, 0), std::exchange(slots, {}));
  };
  for (const auto& [to, to_view, from, from_view] : copies) {
    const Walk<2> walk = WalkOf({to_view, from_view});
    const int64_t count = Product(to_view.dims);
    const std::optional<Walk<2>> wide = allows_fast && IsReal(to.element) && IsReal(from.element)
                                            ? InWideGroups(walk)
                                            : std::nullopt;
    if (!wide) {
      Launch(Copy{walk}, count, {to, from});
      continue;
    }
    batch.walks[slots.size() / 2] = *wide;
    threads += batch.counts[slots.size() / 2] = static_cast<int>(count / kWide);
    slots.insert(slots.end(), {to, from});
    if (slots.size() / 2 == WideCopies::kMost) launch_batch();
  }
  launch_batch();
}

void Recipe::PadView(Slot to, Slot from, const StridedView& view, const Ints& pads, PadMode mode,
                     Slot filler) {
  const size_t rank = view.dims.size();
  if (rank > kMaxAxes) return Refuse("this many axes");
  Pad pad{.mode = mode};
  int64_t count = 1;
  for (size_t axis = rank; axis-- > 0;) {
    const int64_t padded = pads[2 * axis] + view.dims[axis] + pads[2 * axis + 1];
    count = SaturatingMul(count, padded);
    if (count > INT32_MAX) continue;
    // Neighbours without margins are one axis, which spares each thread a division.
    Pad::Axis* inner = pad.rank > 0 ? &pad.axes[pad.rank - 1] : nullptr;
    if (inner != nullptr && padded == view.dims[axis] && inner->padded == inner->size &&
        view.strides[axis] == int64_t{inner->stride} * inner->size) {
      inner->padded = inner->size *= static_cast<int>(padded);
    } else {
      pad.axes[pad.rank++] = {static_cast<int>(padded), static_cast<int>(view.dims[axis]),
                              static_cast<int>(pads[2 * axis]),
                              static_cast<int>(view.strides[axis])};
    }
  }
  if (allows_fast && mode == PadMode::kConstant && !filler && IsReal(to.element) &&
      IsReal(from.element) && pad.axes[0].padded % kWide == 0)
    return Launch(WidePad{pad}, count / kWide, {to, from});
  Launch(pad, count, {to, from, filler});
}

Slot Recipe::Staged(Slot from, const StridedView& view, Element element, const Ints& pads) {
  Ints dims = view.dims;
  for (size_t i = 0; i < pads.size(); ++i) dims[i / 2] += pads[i];
  if (!from || (dims == view.dims && IsDense(view) && from.element == element)) return from;
  const Slot to = Temporary(Product(dims), element, from.constant);
  if (dims == view.dims) {
    CopyView(to, StridedView::Dense(dims), from, view);
  } else {
    PadView(to, from, view, pads);
  }
  if (from.constant) {
    const Kept origin =
        from.kind == Slot::kKept ? kept_[from.at] : Kept{.source = static_cast<int>(from.at)};
    kept_[to.at].source = origin.source;
    kept_[to.at].form =
        absl::StrCat(origin.form, " dims ", absl::StrJoin(view.dims, ","), " strides ",
                     absl::StrJoin(view.strides, ","), " offset ", view.offset, " pads ",
                     absl::StrJoin(pads, ","), " element ", static_cast<int>(element));
  }
  return to;
}

bool Recipe::ReadsEachRun(Slot::Kind kind, int index) const {
  return std::ranges::any_of(each_run_, [&](const Action& action) {
    return std::ranges::any_of(
        action.slots, [&](const Slot& slot) { return slot.kind == kind && slot.at == index; });
  });
}

std::vector<Slot> Recipe::SourcesOf(int block) const {
  std::vector<Slot> sources;
  for (const Action& action : setup_[block]) {
    std::ranges::copy_if(action.slots, std::back_inserter(sources), [&](const Slot& slot) {
      return slot.kind == Slot::kOperand || (slot.kind == Slot::kKept && slot.at != block);
    });
  }
  return sources;
}

absl::Status Recipe::Enqueue(const std::vector<Action>& actions, Gpu& gpu, const Addresses& at) {
  for (const Action& action : actions) {
    Arguments arguments;
    std::ranges::transform(action.slots, arguments.at, [&](const Slot& slot) {
      return Ref{AddressOf(slot, at), slot.element};
    });
    const auto* engine = std::get_if<Engine>(&action.work);
    RETURN_IF_ERROR(engine != nullptr
                        ? engine->enqueue(arguments)
                        : gpu.Launch(std::get<OwnKernel>(action.work), action.threads, arguments));
  }
  return absl::OkStatus();
}

}  // namespace grapnel::cuda
