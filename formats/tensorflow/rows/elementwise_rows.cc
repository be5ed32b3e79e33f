#include "formats/tensorflow/rows/rows.h"

namespace grapnel::tensorflow {
namespace {

template <typename Kind>
using Named = std::initializer_list<std::pair<std::string_view, Kind>>;

void AddUnaryRows(Rows& rows) {
  using enum UnaryKind;
  for (const auto& [name, kind] :
       Named<UnaryKind>{{"Relu", kRelu},         {"Relu6", kRelu6},
                        {"Elu", kElu},           {"Sigmoid", kSigmoid},
                        {"Tanh", kTanh},         {"Selu", kSelu},
                        {"Softplus", kSoftplus}, {"Sqrt", kSqrt},
                        {"Rsqrt", kRsqrt},       {"Reciprocal", kReciprocal},
                        {"Exp", kExp},           {"Log", kLog},
                        {"Erf", kErf},           {"Floor", kFloor},
                        {"Ceil", kCeil},         {"Round", kRound},
                        {"Rint", kRound},        {"Abs", kAbs},
                        {"Neg", kNeg},           {"Sign", kSign},
                        {"Square", kSquare},     {"Tan", kTan},
                        {"Asin", kAsin},         {"Acos", kAcos},
                        {"Atan", kAtan},         {"Sinh", kSinh},
                        {"Cosh", kCosh},         {"Asinh", kAsinh},
                        {"Acosh", kAcosh},       {"Atanh", kAtanh},
                        {"Log1p", kLog1p},       {"Expm1", kExpm1},
                        {"Sin", kSin},           {"Cos", kCos}}) {
    AddRow(rows, name, "T", op::Unary{kind});
  }
  AddRow(rows, "LogicalNot", "bool", op::Unary{kNot});
  AddRow(rows, "LeakyRelu", "T", op::Unary{kLeakyRelu},
         [](AttrCodec& attrs, op::Unary& unary) { attrs.Field("alpha", unary.alpha, 0.2F); });
}

void AddBinaryRows(Rows& rows) {
  using enum BinaryKind;
  AddRow(rows, "RealDiv", "T T", op::Binary{kDiv}).writes = [](const Node& node) {
    return IsFloat(node.output()->dtype());
  };
  for (const auto& [name, kind] : Named<BinaryKind>{{"AddV2", kAdd},
                                                    {"Add", kAdd},
                                                    {"Sub", kSub},
                                                    {"Mul", kMul},
                                                    {"Div", kDiv},
                                                    {"FloorDiv", kFloorDiv},
                                                    {"FloorMod", kFloorMod},
                                                    {"Pow", kPow},
                                                    {"Maximum", kMax},
                                                    {"Minimum", kMin},
                                                    {"SquaredDifference", kSquaredDifference},
                                                    {"MulNoNan", kMulNoNan},
                                                    {"DivNoNan", kDivNoNan},
                                                    {"ReluGrad", kReluGrad},
                                                    {"Relu6Grad", kRelu6Grad},
                                                    {"EluGrad", kEluGrad},
                                                    {"SigmoidGrad", kSigmoidGrad},
                                                    {"TanhGrad", kTanhGrad},
                                                    {"Less", kLess},
                                                    {"LessEqual", kLessEqual},
                                                    {"Greater", kGreater},
                                                    {"GreaterEqual", kGreaterEqual}}) {
    AddRow(rows, name, "T T", op::Binary{kind});
  }
  for (const auto& [name, kind] : Named<BinaryKind>{{"Equal", kEqual}, {"NotEqual", kNotEqual}}) {
    AddRow(rows, name, "T T", op::Binary{kind}, [](AttrCodec& attrs, op::Binary&) {
      attrs.Only("incompatible_shape_error", true, true);
    });
  }
  AddRow(rows, "LogicalAnd", "bool bool", op::Binary{kAnd});
  AddRow(rows, "LogicalOr", "bool bool", op::Binary{kOr});
  AddRow(rows, "LeakyReluGrad", "T T", op::Binary{kLeakyReluGrad},
         [](AttrCodec& attrs, op::Binary& binary) { attrs.Field("alpha", binary.alpha, 0.2F); });
}

void AddReductionRows(Rows& rows) {
  using enum ReduceKind;
  for (const auto& [name, kind] : Named<ReduceKind>{{"Sum", kSum},
                                                    {"Mean", kMean},
                                                    {"Prod", kProd},
                                                    {"Max", kMax},
                                                    {"Min", kMin},
                                                    {"All", kAll},
                                                    {"Any", kAny}}) {
    AddRow(rows, name, IsLogical(kind) ? "bool Tidx" : "T Tidx", op::Reduce{kind},
           [](AttrCodec& attrs, op::Reduce& reduce) {
             attrs.Field("keep_dims", reduce.keep_dims, false);
           });
  }
  for (const bool smallest : {false, true}) {
    AddRow(rows, smallest ? "ArgMin" : "ArgMax", "T Tidx", op::ArgReduce{smallest},
           [](AttrCodec& attrs, op::ArgReduce& reduce) {
             attrs.Field("output_type", reduce.to, DType::kI64);
           });
  }
  AddRow(rows, "Softmax", "T", op::Softmax{});
  AddRow(rows, "LogSoftmax", "T", op::Softmax{.log = true});
  AddRow(rows, "SoftmaxCrossEntropyWithLogits", "T T", op::CrossEntropy{});
  AddRow(rows, "SparseSoftmaxCrossEntropyWithLogits", "T Tlabels",
         op::CrossEntropy{.sparse = true});
}

}  // namespace

void AddElementwiseRows(Rows& rows) {
  AddUnaryRows(rows);
  AddBinaryRows(rows);
  AddReductionRows(rows);
  AddRow(rows, "AddN", "T*", op::AddN{});
  AddRow(rows, "BiasAdd", "T T", op::BiasAdd{},
         [](AttrCodec& attrs, op::BiasAdd& add) { attrs.DataFormat(add.layout, 2); });
  AddRow(rows, "BiasAddV1", "T T", op::BiasAdd{});
  AddRow(rows, "BiasAddGrad", "T", op::BiasGrad{},
         [](AttrCodec& attrs, op::BiasGrad& grad) { attrs.DataFormat(grad.layout, 2); });
  AddRow(rows, "SelectV2", "bool T T", op::Select{});
  AddRow(rows, "Select", "bool T T", op::Select{.broadcasts = false});
  AddRow(rows, "Cast", "SrcT", op::Cast{}, [](AttrCodec& attrs, op::Cast& cast) {
    attrs.Field("DstT", cast.to);
    attrs.Only("Truncate", false, false);
  });
  AddRow(rows, "ZerosLike", "T", op::FillLike{});
  AddRow(rows, "OnesLike", "T", op::FillLike{.ones = true});
}

}  // namespace grapnel::tensorflow
