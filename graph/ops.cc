#include "graph/ops.h"

namespace grapnel {
namespace {

template <typename... Kinds>
OpVariant MoveIntoVariant(size_t index, void* kind, const std::variant<Kinds...>*) {
  constexpr OpVariant (*kMovers[])(void*) = {[](void* from) {
    return OpVariant(std::in_place_type<Kinds>, std::move(*static_cast<Kinds*>(from)));
  }...};
  return kMovers[index](kind);
}

}  // namespace

Op::Op() = default;
Op::Op(size_t index, void* kind) : OpVariant(MoveIntoVariant(index, kind, this)) {}
Op::Op(const Op&) = default;
Op::Op(Op&&) noexcept = default;
Op& Op::operator=(const Op&) = default;
Op& Op::operator=(Op&&) noexcept = default;
Op::~Op() = default;

const op::Verbatim* VerbatimOf(const Op& op) {
  if (const auto* opaque = std::get_if<op::Opaque>(&op)) return opaque;
  if (const auto* call = std::get_if<op::Call>(&op)) return call;
  if (const auto* branch = std::get_if<op::If>(&op)) return branch;
  return std::get_if<op::While>(&op);
}

}  // namespace grapnel
