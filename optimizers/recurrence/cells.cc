// With each gate a sigmoid of a linear form, and g a linear form:
//
//   LSTM  c = forget * c + input * tanh(g)      h = output * tanh(c)
//   GRU   h = update * h + (1 - update) * tanh(g), where the reset gate scales h or h's part of g
//   RNN   h = tanh(g), or relu(g)

#include "optimizers/recurrence/cells.h"

#include <algorithm>

namespace grapnel {
namespace {

using OperandPair = std::pair<const Value*, const Value*>;

// Both orders of the operands, if the value is that function of two values of its own shape.
std::vector<OperandPair> EitherOrder(const Value* value, BinaryKind kind) {
  const Node& node = *value->node();
  const auto* binary = node.As<op::Binary>();
  if (binary == nullptr || binary->kind != kind || node.input(0)->shape() != node.input(1)->shape())
    return {};
  const Value *a = BehindIdentities(node.input(0)), *b = BehindIdentities(node.input(1));
  return {{a, b}, {b, a}};
}

const Value* ArgumentOf(const Value* value, UnaryKind kind) {
  const auto* unary = value->node()->As<op::Unary>();
  return unary != nullptr && unary->kind == kind ? BehindIdentities(value->node()->input(0))
                                                 : nullptr;
}

std::optional<LinearForm> Activated(const Value* value, UnaryKind kind = UnaryKind::kSigmoid) {
  const Value* argument = ArgumentOf(value, kind);
  return argument != nullptr ? LinearForm::Of(argument) : std::nullopt;
}

// The other factor is a gate's.
struct Gated {
  const Value *gate, *other;
  LinearForm form;
};
std::optional<Gated> AsGated(const Value* value) {
  for (const auto& [gate, other] : EitherOrder(value, BinaryKind::kMul)) {
    if (std::optional<LinearForm> form = Activated(gate))
      return Gated{gate, other, *std::move(form)};
  }
  return std::nullopt;
}

bool FindLstm(FoundCell& cell) {
  const std::optional<Gated> output = AsGated(cell.next_hidden);
  const Value* next_memory = output ? ArgumentOf(output->other, UnaryKind::kTanh) : nullptr;
  if (next_memory == nullptr) return false;
  for (const auto& [kept, added] : EitherOrder(next_memory, BinaryKind::kAdd)) {
    const std::optional<Gated> forget = AsGated(kept), input = AsGated(added);
    if (!forget || !input || !forget->other->node()->Is<op::Input>()) continue;
    const std::optional<LinearForm> candidate = Activated(input->other, UnaryKind::kTanh);
    if (!candidate) continue;
    cell.op.cell = Cell::kLstm;
    cell.memory = forget->other, cell.next_memory = next_memory;
    cell.gates = {input->form, output->form, forget->form, *candidate};
    return true;
  }
  return false;
}

bool FindGruCandidate(const Value* sum, const LinearForm& update, FoundCell& cell) {
  cell.op.cell = Cell::kGru;
  for (const auto& [direct, scaled] : EitherOrder(sum, BinaryKind::kAdd)) {
    const std::optional<Gated> reset = AsGated(scaled);
    const std::optional<LinearForm> product = reset ? LinearForm::Of(reset->other) : std::nullopt;
    const std::optional<LinearForm> rest = product ? LinearForm::Of(direct) : std::nullopt;
    if (!rest || product->weights.size() != 1 || !product->weights.contains(cell.hidden)) continue;
    cell.op.resets_product = true;
    cell.gates = {update, reset->form, *rest}, cell.gru_product = *product;
    return !rest->weights.contains(cell.hidden);
  }
  std::optional<LinearForm> all = LinearForm::Of(sum);
  if (!all || all->weights.contains(cell.hidden)) return false;
  for (auto term = all->weights.begin(); term != all->weights.end(); ++term) {
    const std::optional<Gated> reset = AsGated(term->first);
    if (!reset || reset->other != cell.hidden) continue;
    cell.gru_product = {std::vector<double>(all->bias.size()), {{cell.hidden, term->second}}};
    all->weights.erase(term);
    cell.gates = {update, reset->form, *all};
    return true;
  }
  return false;
}

bool IsOneLess(const Value* value, const Value* gate) {
  const Node& node = *value->node();
  const auto* binary = node.As<op::Binary>();
  return binary != nullptr && binary->kind == BinaryKind::kSub &&
         node.input(0)->facts.KnownScalar() == 1 && BehindIdentities(node.input(1)) == gate;
}

bool FindGru(FoundCell& cell) {
  for (const auto& [kept, added] : EitherOrder(cell.next_hidden, BinaryKind::kAdd)) {
    const std::optional<Gated> update = AsGated(kept);
    if (!update || update->other != cell.hidden) continue;
    for (const auto& [share, candidate] : EitherOrder(added, BinaryKind::kMul)) {
      const Value* sum = ArgumentOf(candidate, UnaryKind::kTanh);
      if (sum != nullptr && IsOneLess(share, update->gate))
        return FindGruCandidate(sum, update->form, cell);
    }
  }
  return false;
}

bool FindRnn(FoundCell& cell) {
  for (const UnaryKind kind : {UnaryKind::kTanh, UnaryKind::kRelu}) {
    const std::optional<LinearForm> form = Activated(cell.next_hidden, kind);
    if (!form) continue;
    cell.op.cell = Cell::kRnn, cell.op.activation = kind;
    cell.gates = {*form};
    return true;
  }
  return false;
}

}  // namespace

std::optional<FoundCell> FindCell(const Value* hidden, const Value* next) {
  if (!hidden->facts.type.is_static() || hidden->facts.type != next->facts.type)
    return std::nullopt;
  FoundCell cell{.hidden = hidden, .next_hidden = BehindIdentities(next)};
  if (!FindLstm(cell) && !FindGru(cell) && !FindRnn(cell)) return std::nullopt;
  return cell.gates[0].weights.contains(hidden) ? std::optional(std::move(cell)) : std::nullopt;
}

}  // namespace grapnel
