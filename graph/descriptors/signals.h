#ifndef GRAPNEL_GRAPH_DESCRIPTORS_SIGNALS_H_
#define GRAPNEL_GRAPH_DESCRIPTORS_SIGNALS_H_

#include "graph/descriptors/searches.h"

// Ops that take a whole series or matrix at once.

namespace grapnel::descriptors {

template <>
struct Descriptor<op::Fourier> : Computation<op::Fourier> {
  Letters Signature() const { return "F"; }
  Inferred Infer() const {
    const Shape& shape = in[0].shape();
    if (shape.ranked() && (shape.rank() < 2 || shape.dims().back().Contradicts(2)))
      return Invalid(shape.ToString(), " is not a series of complex numbers");
    return LikeFirst(in);
  }
  // The usual count of 5 n log n, for n complex numbers.
  Operations Count(const Types& out) const {
    return {.steps = Per(out[0], 5 * SortDepth(out[0].shape[out[0].shape.rank() - 2])) / 2};
  }
};

template <>
struct Descriptor<op::Determinant> : Computation<op::Determinant> {
  Letters Signature() const { return "F"; }
  Inferred Infer() const {
    const Dims& dims = in[0].shape().dims();
    if (!in[0].shape().ranked()) return LikeFirst(in);
    if (dims.size() < 2 || dims.back().Contradicts(dims.end()[-2]))
      return Invalid(in[0].shape().ToString(), " is not square");
    return One(in[0].dtype(), Dims(dims.begin(), dims.end() - 2));
  }
  // Elimination takes two thirds of n cubed.
  Operations Count(const Types&) const {
    return {.steps = Per(in[0].type, 2 * in[0].shape().dims().back().value()) / 3};
  }
};

template <>
struct Descriptor<op::Recurrent> : Computation<op::Recurrent> {
  using enum op::Recurrent::Operand;

  Letters Signature() const {
    return Letters(op.lengths_operand(), 'F') + Letters(op.lengths, 'i') +
           Letters(op.peepholes, 'F');
  }
  Inferred Infer() const {
    if (op.cell != Cell::kLstm && (op.peepholes || op.couples_gates))
      return Invalid("only an LSTM has peepholes or coupled gates");
    if (Properties(op.activation).takes == ElementTypes::kBooleans)
      return Invalid("its activation does not take reals");
    ASSIGN_OR_RETURN(const Shape w, Expect("the weights", in[kWeights].shape(), Shape::OfRank(2)));
    const Dim units = w[0];
    ASSIGN_OR_RETURN(const Shape x,
                     Expect("the input", in[kX].shape(), Dims{Dim(), Dim(), units * op.gates()}));
    const Shape state = Dims{x[1], units};
    const bool is_gru = op.cell == Cell::kGru;
    std::vector<Shape> shapes = {x, Dims{units, units * (op.gates() - is_gru)}, state};
    if (op.cell == Cell::kLstm) shapes.push_back(state);
    if (is_gru) shapes.insert(shapes.end(), {Dims{units, units}, Shape::Vector(units)});
    if (op.lengths) shapes.push_back(Shape::Vector(x[1]));
    if (op.peepholes) shapes.push_back(Shape::Vector(units * 3));
    for (int i = 1; i < in.size(); ++i)
      RETURN_IF_ERROR(Expect(absl::StrCat("operand ", i), in[i].shape(), shapes[i]).status());
    std::vector<Facts> out(op.cell == Cell::kLstm ? 3 : 2, {{in[kX].dtype(), state}});
    out[0].type.shape = Dims{x[0], x[1], units};
    return out;
  }
  // Each gate has a product with h, a sum, an activation, and about one step that applies it.
  Operations Count(const Types&) const {
    return {Per(in[kX].type, in[kWeights].shape()[0].value()), Per(in[kX].type, 3)};
  }
};

}  // namespace grapnel::descriptors

#endif  // GRAPNEL_GRAPH_DESCRIPTORS_SIGNALS_H_
