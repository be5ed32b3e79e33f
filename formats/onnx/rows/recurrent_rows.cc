// Layers that carry a state from one time step to the next.

#include "absl/strings/ascii.h"
#include "base/enum_names.h"
#include "formats/onnx/call.h"
#include "graph/editing/counted_loop.h"

namespace grapnel::onnx {
namespace {

// The attribute lists each direction's functions: that of the gates unless it is a plain RNN, and
// then the others. Parameters are listed only for the functions that take them.
absl::Status ReadActivations(Call& call, int direction, op::Recurrent& op) {
  const ox::AttributeProto *names = call.Find("activations"),
                           *alphas = call.Find("activation_alpha"),
                           *betas = call.Find("activation_beta");
  if (names == nullptr || names->strings().empty()) return absl::OkStatus();
  const int each = op.cell == Cell::kLstm  ? 3
                   : op.cell == Cell::kGru ? 2
                                           : 1,
            first = direction * each;
  if (names->strings_size() < first + each) return Invalid("it lists too few activations");
  const auto name = [&](int i) { return absl::AsciiStrToLower(names->strings(i)); };
  if (each > 1 && name(first) == "hardsigmoid") {
    const int at = direction > 0 && name(0) == "hardsigmoid";
    op.gate_slope = alphas != nullptr && at < alphas->floats_size() ? alphas->floats(at) : 0.2F;
    if (op.gate_slope == 0 ||
        (betas != nullptr && at < betas->floats_size() && betas->floats(at) != 0.5F))
      return Unsupported("these activations");
  } else if (each > 1 && name(first) != "sigmoid") {
    return Unsupported("these activations");
  }
  const std::string last = name(first + each - 1);
  if ((each == 3 && name(first + 1) != last) ||
      (last != "tanh" && last != "relu" && last != "sigmoid" && last != "softplus"))
    return Unsupported("these activations");
  op.activation = *EnumNamed<UnaryKind>(last);
  return absl::OkStatus();
}

// One direction. Its inputs' products for all times are one matrix product.
absl::StatusOr<Values> OneDirection(Call& call, op::Recurrent op, Expr x, int direction) {
  enum {
    kInputWeights = 1,
    kStateWeights,
    kBiases,
    kLengths,
    kFirstHidden,
    kFirstMemory,
    kPeepholes
  };
  RETURN_IF_ERROR(ReadActivations(call, direction, op));
  const auto own = [&](int operand, int axis = 0) {
    return call.In(operand).Gather(direction, axis);
  };
  const Expr weights = own(kStateWeights).Transpose({1, 0}), units = weights.Size(0),
             width = weights.Size(1);
  const Expr biases =
      call[kBiases] != nullptr ? own(kBiases) : call.Fill(call.Join({width * 2}), x.dtype(), 0);
  const auto first = [&](int operand) {
    return call[operand] != nullptr ? own(operand, call.Int("layout", 0) != 0)
                                    : call.Fill(call.Join({x.Size(1), units}), x.dtype(), 0);
  };
  Expr of_state = biases.Slice(0, width, width * 2);
  Values operands = {nullptr, weights, first(kFirstHidden)};
  if (op.cell == Cell::kLstm) operands.push_back(first(kFirstMemory));
  if (op.cell == Cell::kGru) {
    operands[1] = weights.Slice(1, 0, units * 2);
    operands.insert(operands.end(),
                    {weights.Slice(1, units * 2, width), of_state.Slice(0, units * 2, width)});
    of_state = of_state.Slice(0, 0, units * 2).Pad(0, 0, units);
  }
  operands[0] =
      x.MatMul(own(kInputWeights).Transpose({1, 0})) + (biases.Slice(0, 0, width) + of_state);
  op.lengths = call[kLengths] != nullptr, op.peepholes = call[kPeepholes] != nullptr;
  if (op.lengths) operands.push_back(call[kLengths]);
  if (op.peepholes) operands.push_back(own(kPeepholes));
  return call.AddAll(op, operands, op.cell == Cell::kLstm ? 3 : 2);
}

// -> h at each time [time, directions, batch, units], the last h, [the last c]
Results RecurrentLayer(Call& call, Cell cell) {
  const std::string direction = call.Text("direction", "forward");
  const bool is_batch_first = call.Int("layout", 0) != 0;
  call.Find("hidden_size");
  op::Recurrent op{.cell = cell,
                   .resets_product = call.Int("linear_before_reset", 0) != 0,
                   .couples_gates = call.Int("input_forget", 0) != 0,
                   .clip = call.Float("clip", 0)};
  const Expr x = is_batch_first ? call.In(0).Transpose({1, 0, 2}) : call.In(0);
  std::vector<Values> parts(cell == Cell::kLstm ? 3 : 2);
  for (int i = 0; i <= (direction == "bidirectional"); ++i) {
    op.reverse = i == 1 || direction == "reverse";
    ASSIGN_OR_RETURN(const Values results, OneDirection(call, op, x, i));
    for (size_t j = 0; j < parts.size(); ++j) parts[j].push_back(results[j]);
  }
  Values results;
  for (const Values& directions : parts) {
    const bool is_series = results.empty();
    const int64_t axis = is_series + is_batch_first;
    const Expr joined = directions.size() == 1 ? call.Of(directions[0]).ExpandDims(axis)
                                               : call.Of(call.Add(op::Pack{axis}, directions));
    results.push_back(is_series && is_batch_first ? joined.Transpose({1, 0, 2, 3}) : joined);
  }
  return call.GiveAll(results);
}

// (x [batch, channels, time], filter, [bias], [the steps before x]) -> y, the last such steps
Results CausalConv(Call& call) {
  const std::string activation = call.Text("activation", "none");
  if (activation != "none" && activation != "silu" && activation != "swish")
    return Unsupported("this activation");
  const Expr x = call.In(0), kept = call.In(1).Size(2) - 1;
  const Expr all = call[3] != nullptr ? call.In(3).Concat(x, 2) : x.Pad(2, kept, 0);
  const Window window{.strides = {1}, .dilations = {1}, .layout = Layout::kChannelsFirst};
  const auto real = [](Expr value) {
    return IsHalf(value.dtype()) ? value.As(DType::kF32) : value;
  };
  Expr y = real(all).Then(op::Conv{window, FilterLayout::kOihw}, {real(call.In(1))});
  if (call[2] != nullptr) y = y.Then(op::BiasAdd{Layout::kChannelsFirst}, {real(call.In(2))});
  if (activation != "none") y = y * y.Map(UnaryKind::kSigmoid);
  return call.GiveAll({y.As(call.dtype()), all.Slice(2, x.Size(2), all.Size(2))});
}

// Each head's state is a matrix [key depth, value depth]. It decays, gains the outer product of a
// key and a value, and is read by the queries. The delta rule adds only the part of the value that
// the state does not yet give for that key.
Results LinearAttention(Call& call) {
  enum { kQuery, kKey, kValue, kPast, kDecay, kRate };
  RETURN_IF_ERROR(call.OnlyToRun());
  call.Find("chunk_size");
  const std::string rule = call.Text("update_rule", "gated_delta");
  const bool decays = rule.starts_with("gated"), corrects = rule.ends_with("delta");
  const int64_t heads = call.Int("kv_num_heads", 0), queries = call.Int("q_num_heads", 0);
  if (heads < 1 || queries < 1 || queries % heads != 0) return Invalid("its heads do not divide");
  const Expr batch = call.In(kQuery).Size(0), steps = call.In(kQuery).Size(1),
             depth = call.In(kKey).Size(2) / heads, width = call.In(kValue).Size(2) / heads;
  const Expr first = call[kPast] != nullptr
                         ? call.In(kPast).As(DType::kF32)
                         : call.Fill(call.Join({batch, heads, depth, width}), DType::kF32, 0);
  CountedLoop loop(call, "LinearAttention", steps);
  const auto now = [&](int operand, Expr::Operand count, Expr::Operand rows,
                       Expr::Operand columns) {
    return loop.Read(call.In(operand).As(DType::kF32).Reshape({batch, steps, count, rows, columns}))
        .Gather(loop.counter(), 1);
  };
  const Expr past = loop.Carry(first), key = now(kKey, heads, 1, depth);
  Expr state = past, value = now(kValue, heads, 1, width);
  if (decays)
    state = state * now(kDecay, heads, call.In(kDecay).Size(2) / heads, 1).Map(UnaryKind::kExp);
  if (corrects) value = (value - key.MatMul(state)) * now(kRate, call.In(kRate).Size(2), 1, 1);
  state = state + key.MoveAxis(3, 2) * value;
  loop.Update(past, state);
  Value* read = loop.Collect(now(kQuery, heads, queries / heads, depth).MatMul(state));
  loop.Finish();
  const float stated = call.Float("scale", 0);
  const Expr scale =
      stated != 0 ? first.Number(stated) : depth.As(DType::kF32).Map(UnaryKind::kRsqrt);
  const Expr y =
      (loop.Stacked(read) * scale).Reshape({steps, batch, width * queries}).Transpose({1, 0, 2});
  return call.GiveAll({y.As(call.dtype()),
                       loop.Final(past).As(call.dtype(call[kPast] != nullptr ? kPast : kQuery))});
}

}  // namespace

void AddRecurrentRows(Rows& rows) {
  rows["RNN"] = {3, [](Call& call) { return RecurrentLayer(call, Cell::kRnn); }};
  rows["GRU"] = {3, [](Call& call) { return RecurrentLayer(call, Cell::kGru); }};
  rows["LSTM"] = {3, [](Call& call) { return RecurrentLayer(call, Cell::kLstm); }};
  rows["CausalConvWithState"] = {2, CausalConv};
  rows["LinearAttention"] = {3, LinearAttention};
}

}  // namespace grapnel::onnx
