#ifndef GRAPNEL_GRAPH_OPS_H_
#define GRAPNEL_GRAPH_OPS_H_

#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <variant>

#include "base/overloaded.h"
#include "graph/kinds.h"
#include "graph/types/tensor.h"

// Every op, with its operands in parentheses; [brackets] mark optional ones. An op's name, and the
// names and defaults of its fields, are part of the stored format: add to them, never change them.

// Gives a struct its `Fields(visit)`, which calls visit(names, fields...).
#define GRAPNEL_FIELDS(...)                         \
  template <typename Visitor>                       \
  void Fields(Visitor&& visit) {                    \
    visit(#__VA_ARGS__ __VA_OPT__(, ) __VA_ARGS__); \
  }
#define GRAPNEL_OP(name, ...)                       \
  static constexpr std::string_view kName = (name); \
  GRAPNEL_FIELDS(__VA_ARGS__)

namespace grapnel {

// kPacked4 is [N, C/4, H, W, 4].
enum class Layout { kChannelsLast, kChannelsFirst, kPacked4 };
constexpr std::string_view EnumNames(Layout) { return "channels_last channels_first packed4"; }

// kPacked4 is [O, I/4, H, W, 4]. kDepthwise is [H, W, C, multiplier].
enum class FilterLayout { kHwio, kOihw, kPacked4, kDepthwise };
constexpr std::string_view EnumNames(FilterLayout) { return "hwio oihw packed4 depthwise"; }

enum class Padding { kValid, kSame, kExplicit };
constexpr std::string_view EnumNames(Padding) { return "valid same explicit"; }

// How a window slides over one to three spatial axes.
struct Window {
  Ints strides = {1, 1};
  Ints dilations = {1, 1};
  Padding padding = Padding::kValid;
  Ints pads;  // Before and after each axis, if explicit.
  Layout layout = Layout::kChannelsLast;
  std::string auto_pad;  // The rule by which its file names the padding, to be written back.
  GRAPNEL_FIELDS(strides, dilations, padding, pads, layout, auto_pad)

  int rank() const { return static_cast<int>(strides.size()); }
  bool operator==(const Window&) const = default;
};

// activation(scale * core + side_scale * side + bias). The operands that are present follow the
// core's, in the order bias, side, scale, side_scale. Bias is a vector over channels, scale a
// scalar or such a vector, side_scale a scalar, and side has the output's shape.
struct Epilogue {
  bool bias = false;
  bool side = false;
  bool scale = false;
  bool side_scale = false;
  UnaryKind activation = UnaryKind::kIdentity;
  float alpha = 0;
  bool lazy_side = false;  // With a zero side_scale, side is not read and may have any shape.
  bool bias_last = false;  // Bias is added after side, which matters to int8 rounding.
  GRAPNEL_FIELDS(bias, side, scale, side_scale, activation, alpha, lazy_side, bias_last)

  int operand_count() const { return bias + side + scale + side_scale; }
  bool empty() const { return operand_count() == 0 && activation == UnaryKind::kIdentity; }
};

// kPrologue is a per-channel step and the convolution that reads it. kBlock is a depthwise
// convolution with a pointwise one before it, after it, or both. kChain is elementwise ops.
// kIntegerProduct is a convolution or a matmul of dequantized operands, which may quantize its
// result. kNarrowProduct is a matmul or a layer of experts that only widens its weights, and
// kGatedProduct a matmul that is then multiplied by a tensor of its shape. kBf16Product is in
// bf16_product.h. kQuantizedAttention is attention between the conversions that a quantized file
// puts around each of its ops. The others have the bodies of standard_bodies.h.
// clang-format off
enum class CompositeKind {
  kPrologue, kBlock, kChain, kLayerNorm, kRmsNorm, kAttention, kIntegerProduct, kNarrowProduct,
  kRotary, kGatedProduct, kBf16Product, kQuantizedAttention,
};
// clang-format on
constexpr std::string_view EnumNames(CompositeKind) {
  return "prologue block chain layer_norm rms_norm attention integer_product narrow_product rotary "
         "gated_product bf16_product quantized_attention";
}

// What is known of an op that is not understood: a rule for its shape, or its part in control flow
// that is spelled as switches and merges.
enum class Role {
  kNone,
  kShapedLikeOperand,  // Its first output has its first operand's shape.
  kVariable,           // ([handle]): stored state.
  kPass,               // (x)
  kSwitch,             // (x, flag) -> x if false, x if true; the other is dead, like its readers.
  kMerge,              // (x...) -> the live one, its position
  kEnter,              // (x), for a loop's first trip
  kEnterEachTrip,      // (x)
  kExit,               // (x)
  kTrigger,            // Runs even if what it waits on is dead.
};
constexpr std::string_view EnumNames(Role) {
  return "none shaped_like_operand variable pass switch merge enter enter_each_trip exit trigger";
}

enum class Sampling { kNearest, kLinear, kCubic };
constexpr std::string_view EnumNames(Sampling) { return "nearest linear cubic"; }
// Where an output position lies in the input. kCentersOrFirst differs for a single output, and
// kCentersSymmetric shares the error of a rounded size between both ends.
enum class Alignment { kCenters, kCentersOrFirst, kCentersSymmetric, kCorners, kOrigins };
constexpr std::string_view EnumNames(Alignment) {
  return "centers centers_or_first centers_symmetric corners origins";
}
enum class Rounding { kHalfDown, kHalfUp, kDown, kUp, kUpIfShrinking };
constexpr std::string_view EnumNames(Rounding) {
  return "half_down half_up down up up_if_shrinking";
}

// What lies outside an image.
enum class Border { kZeros, kEdge, kMirror };
constexpr std::string_view EnumNames(Border) { return "zeros edge mirror"; }

// How an update meets the element that is there.
enum class Combiner { kReplace, kAdd, kMul, kMax, kMin };
constexpr std::string_view EnumNames(Combiner) { return "replace add mul max min"; }

enum class Cell { kRnn, kGru, kLstm };
constexpr std::string_view EnumNames(Cell) { return "rnn gru lstm"; }

// A position may be negative, and then counts from the end.
enum class ListKind {
  kReserve,  // (length): a list whose places are yet to be set
  kOf,       // (x...)
  kUnstack,  // (x), along its first axis
  kSplit,    // (x, sizes), along `axis`
  kGet,      // (list, position)
  kSet,      // (list, position, x)
  kInsert,   // (list, x, [position]), by default at the end
  kErase,    // (list, position)
  kLength,   // (list)
  kStack,    // (list, [length]), along a new first axis; a place that is not set gives zeros.
  kConcat,   // (list), along `axis`
};
constexpr std::string_view EnumNames(ListKind) {
  return "list_reserve list_of list_unstack list_split list_get list_set list_insert list_erase "
         "list_length list_stack list_concat";
}

// What an input or an output is to a training step. A weight or a state goes in under its own
// name, and comes out updated under that name and ".next". An input that is a gradient belongs to
// one of several outputs that could be the loss.
enum class Part { kData, kWeight, kGradient, kState };
constexpr std::string_view EnumNames(Part) { return "data weight gradient state"; }

enum class UpdateRule { kSgd, kMomentum, kAdam };
constexpr std::string_view EnumNames(UpdateRule) { return "sgd momentum adam"; }

enum class CollectiveKind { kAllReduce, kAllGather, kReduceScatter, kAllToAll, kSend, kReceive };
constexpr std::string_view EnumNames(CollectiveKind) {
  return "all_reduce all_gather reduce_scatter all_to_all send receive";
}

// The kind of parallelism that a collective serves.
enum class MeshAxis { kTensor, kContext, kExpert, kPipeline, kData };
constexpr std::string_view EnumNames(MeshAxis) { return "tp cp ep pp dp"; }

// How scales and zero points are shared: each is one number, or a vector along `axis`. With a
// `block`, each has the tensor's shape, but one place on that axis for each block of so many.
struct Granularity {
  int64_t axis = 1;
  int64_t block = 0;
  GRAPNEL_FIELDS(axis, block)
};

// What a layer of experts and its gradient share. Each expert is a gated network:
//
//   g = gate(x), u = up(x);  down(g * sigmoid(sharpness * g) * (u + offset))
//
// Its gate and up matrices are [experts, width, hidden], and its down matrix [experts, hidden,
// width]. A node may hold only some of a layer's experts, and a pick of any other then adds
// nothing.
struct ExpertsForm {
  enum Operand { kX, kIds, kShares, kGate, kUp, kDown, kGateBias, kUpBias, kDownBias };

  bool biases = false;
  float sharpness = 1;
  float offset = 0;
  float limit = 0;    // Unless it is 0, g is first cut to at most this, and u to within it of 0.
  int64_t first = 0;  // The number of the first expert that it holds.
  int64_t total = 0;  // The layer's experts, or 0 if it holds them all.

  int operand_count() const { return biases ? kDownBias + 1 : kDown + 1; }
};

class Graph;
struct CustomOp;
using Bodies = std::vector<std::shared_ptr<const Graph>>;

struct CompositeStep;
using CompositeSteps = std::shared_ptr<const std::vector<CompositeStep>>;

namespace op {

// The graph's boundary.

struct Input {         // ([default])
  std::string tensor;  // The name it is fed by.
  Type type;
  // In a body: the operand of its owner that it equals, or if it varies, that it starts from.
  int64_t operand = -1;
  bool varies = false;
  // As in "batch,,sequence". Inputs that share a name on one axis must be fed one size there.
  std::string size_names;
  Part part = Part::kData;  // A weight stays an input even if it is not fed.
  GRAPNEL_OP("input", tensor, type, operand, varies, size_names, part)
};
struct Output {        // ([x]); without x, it only keeps the nodes it waits on.
  std::string tensor;  // The name it is fetched by.
  Part part = Part::kData;
  GRAPNEL_OP("output", tensor, part)
};
struct Constant {
  Tensor value;
  bool is_literal = false;  // Its file lists it apart from the weights. Not stored.
  GRAPNEL_OP("constant")
};
// What an op keeps so that it is written back in its file's own spelling. Its node has the outputs
// that its file gives it.
struct Verbatim {
  std::string name;
  std::string payload;  // What its format needs to write it back.
  bool pure = false;    // Otherwise it may have state or effects.
  std::string reason;   // Why it is not a plain op, if other nodes of its name are.
  Bodies bodies;        // See nesting.h for how they take operands and give results.
};

// (x...): equals its one body, which replaces it wherever Grapnel runs it. The body is a function,
// or the parts of a file's op that Grapnel spells in several.
struct Call : Verbatim {
  bool disputed = false;  // Runtimes may differ on its values, so it is never folded.
  GRAPNEL_OP("control_call", name, payload, pure, reason, disputed)
};
struct If : Verbatim {  // (index, x...): runs that body, or else the last. False is index 0.
  GRAPNEL_OP("control_if", name, payload, pure, reason)
};
// (x...): while its first body gives true, its second replaces the leading operands with its
// results. A format may have a loop of one body, which it turns into this form to run.
struct While : Verbatim {
  int64_t trips = -1;  // If specializing found them, or a price assumes them. Not stored.
  GRAPNEL_OP("control_while", name, payload, pure, reason)
};

struct Opaque : Verbatim {   // Not understood.
  bool closes_loop = false;  // Its readers may come before it.
  Role role = Role::kNone;
  std::string frame;                       // The loop that it enters.
  std::shared_ptr<const CustomOp> custom;  // Not stored.
  GRAPNEL_OP("opaque", name, payload, closes_loop, role, pure, frame, reason)

  // The reason of a node that is opaque only because an earlier one is.
  static constexpr std::string_view kUnknownOperand = "too little is known of an operand";
  // The reason of one that is understood, but is only written in our ops to be run or priced.
  static constexpr std::string_view kSpelledOutLater = "too little is known of its operands";
};
struct NoOp {
  GRAPNEL_OP("no_op")
};
struct Identity {               // (x...)
  bool stops_gradient = false;  // With a second operand, the gradient goes to that instead.
  GRAPNEL_OP("identity", stops_gradient)
};

// Elementwise ops and reductions.

struct Unary {  // (x)
  UnaryKind kind = UnaryKind::kIdentity;
  float alpha = 0;
  GRAPNEL_OP("unary", kind, alpha)
};
struct Binary {  // (a, b), broadcast
  BinaryKind kind = BinaryKind::kAdd;
  float alpha = 0;
  GRAPNEL_OP("binary", kind, alpha)
};
struct AddN {  // (x...)
  GRAPNEL_OP("add_n")
};
struct BiasAdd {  // (x, bias)
  Layout layout = Layout::kChannelsLast;
  GRAPNEL_OP("bias_add", layout)
};
struct BiasGrad {  // (dy)
  Layout layout = Layout::kChannelsLast;
  GRAPNEL_OP("bias_grad", layout)
};
struct Affine {  // (x, epilogue...), with channels last
  Epilogue epilogue;
  GRAPNEL_OP("affine", epilogue)
};
struct Select {  // (condition, a, b); unless it broadcasts, a vector condition picks rows.
  bool broadcasts = true;
  GRAPNEL_OP("select", broadcasts)
};
struct Cast {  // (x)
  DType to = DType::kF32;
  GRAPNEL_OP("cast", to)
};
struct BitCast {  // (x), to a type of the same width
  DType to = DType::kF32;
  GRAPNEL_OP("bit_cast", to)
};
// (x, scale, zero) -> round(x / scale) + zero, cut to the range of zero's type. Ties go to even.
struct Quantize {
  Granularity granularity;
  GRAPNEL_OP("quantize", granularity)
};
struct Dequantize {  // (q, scale, zero) -> (q - zero) * scale
  Granularity granularity;
  GRAPNEL_OP("dequantize", granularity)
};
// (shape): uniform in [0, 1), or standard normal. Each run draws anew, in a series that follows
// from the seed.
struct Random {
  bool normal = false;
  int64_t seed = 0;
  GRAPNEL_OP("random", normal, seed)
};
struct FillLike {  // (x)
  bool ones = false;
  GRAPNEL_OP("fill_like", ones)
};
struct Reduce {  // (x, axes)
  ReduceKind kind = ReduceKind::kSum;
  bool keep_dims = false;
  GRAPNEL_OP("reduce", kind, keep_dims)
};
struct ArgReduce {  // (x, axis)
  bool smallest = false;
  DType to = DType::kI64;
  bool keeps_leading_nan = false;  // A NaN that comes first wins. Any other is passed over.
  GRAPNEL_OP("arg_reduce", smallest, to, keeps_leading_nan)
};
struct Softmax {  // (x), over the last axis
  bool log = false;
  GRAPNEL_OP("softmax", log)
};
struct CrossEntropy {  // (logits, labels) -> loss, dlogits
  bool sparse = false;
  GRAPNEL_OP("cross_entropy", sparse)
};

struct TopK {  // (x, k) -> values, indices; sorted, with ties in order.
  int64_t axis = -1;
  bool smallest = false;
  GRAPNEL_OP("top_k", axis, smallest)
};
struct CumulativeSum {  // (x, axis)
  bool exclusive = false;
  bool reverse = false;
  bool multiplies = false;
  GRAPNEL_OP("cumulative_sum", exclusive, reverse, multiplies)
};

// Ops whose sizes depend on data.

struct Search {
  bool at_bound = false;  // For a price: it finds as many as it can. Not stored.
};
struct NonZero : Search {  // (x) -> the indices, as [rank, count]
  GRAPNEL_OP("non_zero")
};
// (matrix) -> for each distinct row its first position, for each row which of those it equals, and
// how often each occurs
struct UniqueRows : Search {
  bool sorted = true;  // Otherwise they are in order of appearance.
  GRAPNEL_OP("unique_rows", sorted)
};
// (boxes [batch, n, 4], scores [batch, classes, n], most for a class, IoU limit, [least score])
// -> the batch, class and position of each box that is kept
struct NonMaxSuppression : Search {
  bool centered = false;  // A box is its center and sizes, and not two corners.
  GRAPNEL_OP("non_max_suppression", centered)
};

struct List {  // Makes or reads a list of tensors, without changing its operands.
  ListKind kind = ListKind::kOf;
  int64_t axis = 0;
  bool grows = false;  // A position past the end makes the list longer.
  GRAPNEL_OP("list", kind, axis, grows)
};

// Shape arithmetic.

struct ShapeOf {  // (x...)
  DType to = DType::kI32;
  GRAPNEL_OP("shape", to)
};
struct SizeOf {  // (x)
  DType to = DType::kI32;
  GRAPNEL_OP("size", to)
};
struct RankOf {  // (x)
  GRAPNEL_OP("rank")
};
struct Range {                    // (start, limit, step)
  bool counts_in_double = false;  // Otherwise the count rounds as the element type does.
  bool may_be_empty = false;      // A step away from the limit gives nothing, and is no error.
  GRAPNEL_OP("range", counts_in_double, may_be_empty)
};
struct BroadcastAxes {  // (shape, shape) -> for each, the axes its gradient is summed over
  GRAPNEL_OP("broadcast_axes")
};
struct ConcatOffsets {  // (axis, shape...) -> where each part starts
  GRAPNEL_OP("concat_offsets")
};
struct InvertPermutation {  // (permutation)
  GRAPNEL_OP("invert_permutation")
};

// Data movement.

struct Reshape {             // (x, shape)
  bool zero_copies = false;  // A listed 0 stands for the size of x on that axis.
  GRAPNEL_OP("reshape", zero_copies)
};
struct Squeeze {  // (x)
  Ints axes;
  GRAPNEL_OP("squeeze", axes)
};
struct ExpandDims {  // (x, axis)
  GRAPNEL_OP("expand_dims")
};
struct Transpose {  // (x, permutation)
  GRAPNEL_OP("transpose")
};
struct Concat {  // (x..., axis)
  GRAPNEL_OP("concat")
};
struct Pack {  // (x...)
  int64_t axis = 0;
  GRAPNEL_OP("pack", axis)
};
struct Unpack {  // (x)
  int64_t axis = 0;
  int64_t count = 1;
  GRAPNEL_OP("unpack", axis, count)
};
struct Split {  // (axis, x), or (x, sizes, axis) if sized
  int64_t count = 1;
  bool sized = false;
  GRAPNEL_OP("split", count, sized)
};
struct Slice {  // (x, begin, size)
  GRAPNEL_OP("slice")
};
struct StridedSlice {  // (x, begin, end, steps), as NumPy indexes; bit i describes entry i.
  int64_t begin_mask = 0;
  int64_t end_mask = 0;
  int64_t ellipsis_mask = 0;
  int64_t new_axis_mask = 0;
  int64_t shrink_mask = 0;
  GRAPNEL_OP("strided_slice", begin_mask, end_mask, ellipsis_mask, new_axis_mask, shrink_mask)
};
struct Gather {  // (x, indices, axis)
  int64_t batch_dims = 0;
  bool wraps = false;  // Negative indices count from the end.
  GRAPNEL_OP("gather", batch_dims, wraps)
};
struct GatherElements {  // (x, indices): one element for each index, which may be negative.
  int64_t axis = 0;
  GRAPNEL_OP("gather_elements", axis)
};
struct GatherNd {  // (x, indices): the last axis of the indices addresses x's leading axes.
  int64_t batch_dims = 0;
  GRAPNEL_OP("gather_nd", batch_dims)
};
struct ScatterElements {  // (x, indices, updates), addressed as in gather_elements
  int64_t axis = 0;
  Combiner combiner = Combiner::kReplace;
  GRAPNEL_OP("scatter_elements", axis, combiner)
};
struct ScatterNd {  // (x, indices, updates), addressed as in gather_nd
  Combiner combiner = Combiner::kReplace;
  GRAPNEL_OP("scatter_nd", combiner)
};
struct Stitch {  // (indices..., x...)
  GRAPNEL_OP("stitch")
};
struct Tile {  // (x, multiples)
  GRAPNEL_OP("tile")
};
struct BroadcastTo {    // (x, shape)
  bool mutual = false;  // The shape broadcasts against x too.
  GRAPNEL_OP("broadcast_to", mutual)
};
struct Fill {  // (shape, value)
  GRAPNEL_OP("fill")
};
struct Pad {  // (x, pads, [value])
  PadMode mode = PadMode::kConstant;
  GRAPNEL_OP("pad", mode)
};
struct SpaceToBatch {  // (x, block, pads)
  GRAPNEL_OP("space_to_batch")
};
struct BatchToSpace {  // (x, block, crops)
  GRAPNEL_OP("batch_to_space")
};
struct DepthToSpace {  // (x), with channels last; `inverse` is space to depth.
  int64_t block = 2;
  bool inverse = false;
  GRAPNEL_OP("depth_to_space", block, inverse)
};
struct Resize {  // (x, size), with channels last
  bool bilinear = false;
  bool align_corners = false;
  bool half_pixel_centers = false;
  GRAPNEL_OP("resize", bilinear, align_corners, half_pixel_centers)
};

struct Interpolate {  // (x, a real scale or an integer size for each axis)
  Sampling sampling = Sampling::kNearest;
  Alignment alignment = Alignment::kCenters;
  Rounding rounding = Rounding::kHalfDown;
  float cubic = -0.75F;
  bool excludes_outside = false;
  GRAPNEL_OP("interpolate", sampling, alignment, rounding, cubic, excludes_outside)
};

// (x, grid), with channels first: the grid's last axis is a point, from -1 to 1 on each spatial
// axis and with the last of those first.
struct GridSample {
  Sampling sampling = Sampling::kLinear;
  Border border = Border::kZeros;
  bool align_corners = false;
  bool in_pixels = false;  // The points count pixels instead.
  GRAPNEL_OP("grid_sample", sampling, border, align_corners, in_pixels)
};
struct RoiAlign {  // (x, boxes [n, 4], the image of each), with channels first
  int64_t height = 1;
  int64_t width = 1;
  int64_t samples = 0;  // Along each side of a bin, or 0 for one in each pixel.
  float scale = 1;
  bool half_pixel = true;
  bool average = true;
  GRAPNEL_OP("roi_align", height, width, samples, scale, half_pixel, average)
};

// Products, windows and normalization.

// (x): the last axis is the real and the imaginary part, and the one before it is time.
struct Fourier {
  bool inverse = false;
  GRAPNEL_OP("fourier", inverse)
};
struct Determinant {  // (x), of the last two axes
  GRAPNEL_OP("determinant")
};
// (x [time, batch, gates * n], w [n, gates * n], h, [c], [gru_w, gru_bias], [lengths], [peepholes])
// -> h at each time, the last h, [the last c]. x holds the inputs' products and biases. An LSTM's
// gates are input, output, forget and candidate. A GRU's are update, reset and candidate, and the
// last has the weights gru_w.
struct Recurrent {
  Cell cell = Cell::kLstm;
  bool reverse = false;
  bool lengths = false;
  bool resets_product = false;  // A GRU's reset gate scales h's product, and not h.
  bool peepholes = false;
  bool couples_gates = false;  // The forget gate is one less the input gate.
  float clip = 0;              // Of each activation's operand, unless it is 0.
  float gate_slope = 0;        // Unless it is 0, a gate is a line through (0, 0.5), cut to [0, 1].
  UnaryKind activation = UnaryKind::kTanh;  // Of all but the gates.
  GRAPNEL_OP("recurrent", cell, reverse, lengths, resets_product, peepholes, couples_gates, clip,
             gate_slope, activation)

  enum Operand { kX, kWeights, kHidden, kMemory, kGruWeights = kMemory, kGruBias };
  int64_t gates() const { return cell == Cell::kLstm ? 4 : cell == Cell::kGru ? 3 : 1; }
  int lengths_operand() const { return cell == Cell::kLstm ? 4 : cell == Cell::kGru ? 5 : 3; }
};

struct MatMul {           // (a, b, epilogue...)
  bool matrices = false;  // Both have rank 2. Otherwise leading axes broadcast.
  bool transpose_a = false;
  bool transpose_b = false;
  Epilogue epilogue;
  // Beside quantized weights, a kernel may round each block of 32 numbers in a row of a to bytes.
  bool may_round_a = false;
  GRAPNEL_OP("matmul", matrices, transpose_a, transpose_b, epilogue, may_round_a)
};
// (logits, [bias]) -> shares, ids: each token's best experts, best first. An expert's score is a
// softmax or a sigmoid of the logits. The bias is added only to rank them. With groups, they come
// from the groups whose two best experts rank highest. A share is a score times the scale.
struct Route {
  int64_t picks = 1;
  bool sigmoid = false;
  bool normalizes = true;  // The picked scores are divided by their sum.
  float scale = 1;
  bool biased = false;
  int64_t groups = 1;
  int64_t picked_groups = 1;
  GRAPNEL_OP("route", picks, sigmoid, normalizes, scale, biased, groups, picked_groups)
};
// (x, ids, shares, gate, up, down, [their biases]): for each row of x, the sum over its picks of a
// share times that expert's result
struct Experts : ExpertsForm {
  GRAPNEL_OP("experts", biases, sharpness, offset, limit, first, total)
};
// (the operands of experts, dy) -> dx, dshares, [the gradients of the matrices and the biases]
struct ExpertsGrad : ExpertsForm {
  bool of_weights = true;
  GRAPNEL_OP("experts_grad", biases, sharpness, offset, limit, first, total, of_weights)

  // The operand that each output is the gradient of.
  Ints differentiated() const {
    Ints operands = {kX, kShares};
    for (int i = kGate; of_weights && i < operand_count(); ++i) operands.push_back(i);
    return operands;
  }
};
// (x, w, epilogue...) -> y, [the mean and the biased variance of each channel of y]
// The ratio of x's channels to w's is the number of groups.
struct Conv {
  Window window;
  FilterLayout filter = FilterLayout::kHwio;
  Epilogue epilogue;
  int64_t groups = 0;  // If the file states them.
  bool moments = false;
  GRAPNEL_OP("conv", window, filter, epilogue, groups, moments)
};
struct ConvBackpropInput {  // (x_shape, w, dy, epilogue...); also transposed convolution.
  Window window;
  FilterLayout filter = FilterLayout::kHwio;
  Epilogue epilogue;
  GRAPNEL_OP("conv_backprop_input", window, filter, epilogue)
};
struct ConvBackpropFilter {  // (x, w_shape, dy) -> dw, [dbias]
  Window window;
  FilterLayout filter = FilterLayout::kHwio;
  bool bias_grad = false;
  GRAPNEL_OP("conv_backprop_filter", window, filter, bias_grad)
};
struct Pool {  // (x); padding takes no part in a maximum or an average.
  bool average = false;
  Ints size;
  Window window;
  bool must_fit = false;  // A window larger than the padded input has no agreed result.
  GRAPNEL_OP("pool", average, size, window, must_fit)
};
struct PoolGrad {  // (x, y, dy), or (x_shape, dy) if average
  bool average = false;
  Ints size;
  Window window;
  GRAPNEL_OP("pool_grad", average, size, window)
};
struct Dilation {  // (x, w): the maximum of x + w over the window
  Window window;
  GRAPNEL_OP("dilation", window)
};
struct DilationGrad {  // (x, w, dy) -> dx or dw
  Window window;
  bool of_filter = false;
  GRAPNEL_OP("dilation_grad", window, of_filter)
};
struct Patches {  // (x)
  Ints size;
  Window window;
  GRAPNEL_OP("patches", size, window)
};
struct Lrn {  // (x), with channels last
  int64_t radius = 5;
  float bias = 1;
  float alpha = 1;
  float beta = 0.5;
  GRAPNEL_OP("lrn", radius, bias, alpha, beta)
};
// (x, scale, offset, mean, variance, epilogue...)
//   -> y, new mean, new variance, saved mean, saved variance, [workspace]
// The workspace is empty here. It is kept because other runtimes pass it to the gradient.
struct BatchNorm {
  float epsilon = 1e-4F;
  bool training = false;
  float average_factor = 1;
  Layout layout = Layout::kChannelsLast;
  bool workspace = false;
  Epilogue epilogue;
  GRAPNEL_OP("batch_norm", epsilon, training, average_factor, layout, workspace, epilogue)
};
// (dy, x, scale, saved mean, saved variance, [workspace], [y])
//   -> dx, dscale, doffset, two empty vectors, [masked dy]
// With `relu`, dy is first zeroed wherever y is not positive.
struct BatchNormGrad {
  float epsilon = 1e-4F;
  bool training = false;
  Layout layout = Layout::kChannelsLast;
  bool workspace = false;
  bool relu = false;
  bool emits_masked = false;
  GRAPNEL_OP("batch_norm_grad", epsilon, training, layout, workspace, relu, emits_masked)

  static constexpr int kMaskedOutput = 5;
};

// (dy, x, scale) -> dx, dscale, dbias, of a layer norm over the last axis, or else an RMS norm
struct NormGrad {
  bool centers = true;
  float epsilon = 1e-5F;
  GRAPNEL_OP("norm_grad", centers, epsilon)
};
// (the operands of a fused attention, dy) -> dq, dk, dv. It works out the weights again.
struct AttentionGrad {
  CompositeSteps steps;
  GRAPNEL_OP("attention_grad", steps)
};
// (w, dw, rate, [velocity], [mean square, step]) -> w, [velocity], [mean square], by PyTorch's
// rules. Adam's step counts from 1. Each result may take the place of its operand.
struct Update {
  UpdateRule rule = UpdateRule::kSgd;
  float momentum = 0.9F;
  float square_decay = 0.999F;
  float epsilon = 1e-8F;
  float weight_decay = 0;  // As in AdamW: w is first multiplied by 1 - rate * weight_decay.
  GRAPNEL_OP("update", rule, momentum, square_decay, epsilon, weight_decay)

  enum Operand { kWeight, kGradient, kRate, kVelocity, kMeanSquare, kStep };
  int states() const { return rule == UpdateRule::kAdam ? 2 : rule == UpdateRule::kMomentum; }
};

// (x): an exchange among the `ranks` cards of a group, whose numbers lie `stride` apart. Gathering
// joins their tensors along `axis`, scattering gives each its part of that axis, and all_to_all
// sends part i to the group's rank i. A send or a receive equals x, at the edge of a pipeline
// stage.
struct Collective {
  CollectiveKind kind = CollectiveKind::kAllReduce;
  MeshAxis over = MeshAxis::kTensor;
  int64_t ranks = 1;
  int64_t stride = 1;
  int64_t axis = 0;
  Combiner combiner = Combiner::kAdd;  // Of a reduction: add, max or min.
  int64_t tag = 0;                     // Keeps apart exchanges that are otherwise alike.
  GRAPNEL_OP("collective", kind, over, ranks, stride, axis, combiner, tag)

  // Whether its result depends on other ranks' operands.
  bool needs_peers() const {
    return ranks > 1 && kind != CollectiveKind::kSend && kind != CollectiveKind::kReceive;
  }
};

// A known op with a body of plain ones. It stays whole where a backend has a kernel for it, so that
// what passes between the steps stays in cache. Its body is its reference result and its standard
// spelling.
struct Composite {  // (x...) -> the last step's result
  CompositeKind kind = CompositeKind::kChain;
  CompositeSteps steps;
  GRAPNEL_OP("composite", kind, steps)
};

}  // namespace op

// Profiles store positions in this list, so new ops go last.
using OpVariant = std::variant<
    op::Input, op::Output, op::Constant, op::Opaque, op::NoOp, op::Identity, op::Unary, op::Binary,
    op::AddN, op::BiasAdd, op::BiasGrad, op::Affine, op::Select, op::Cast, op::FillLike, op::Reduce,
    op::ArgReduce, op::Softmax, op::CrossEntropy, op::ShapeOf, op::SizeOf, op::RankOf, op::Range,
    op::BroadcastAxes, op::ConcatOffsets, op::InvertPermutation, op::Reshape, op::Squeeze,
    op::ExpandDims, op::Transpose, op::Concat, op::Pack, op::Unpack, op::Split, op::Slice,
    op::StridedSlice, op::Gather, op::Stitch, op::Tile, op::BroadcastTo, op::Fill, op::Pad,
    op::SpaceToBatch, op::BatchToSpace, op::DepthToSpace, op::Resize, op::MatMul, op::Conv,
    op::ConvBackpropInput, op::ConvBackpropFilter, op::Pool, op::PoolGrad, op::Dilation,
    op::DilationGrad, op::Patches, op::Lrn, op::BatchNorm, op::BatchNormGrad, op::Composite,
    op::TopK, op::CumulativeSum, op::GatherElements, op::Interpolate, op::Call, op::If, op::While,
    op::BitCast, op::Random, op::NonZero, op::UniqueRows, op::NonMaxSuppression, op::List,
    op::GatherNd, op::ScatterElements, op::ScatterNd, op::GridSample, op::RoiAlign, op::Fourier,
    op::Determinant, op::Recurrent, op::NormGrad, op::AttentionGrad, op::Update, op::Quantize,
    op::Dequantize, op::Route, op::Experts, op::ExpertsGrad, op::Collective>;

// Any op. The code that copies, moves and destroys a variant of this many types takes seconds to
// compile, so it stands once, in ops.cc, and not in every file that holds an op.
class Op : public OpVariant {
 public:
  Op();
  template <typename Kind>
    requires(kIndexIn<Kind, OpVariant> < std::variant_size_v<OpVariant>)
  Op(Kind kind)  // NOLINT(google-explicit-constructor)
      : Op(kIndexIn<Kind, OpVariant>, &kind) {}
  Op(const Op&);
  Op(Op&&) noexcept;
  Op& operator=(const Op&);
  Op& operator=(Op&&) noexcept;
  ~Op();

 private:
  // Moves from `kind`, which points to the variant's type number `index`.
  Op(size_t index, void* kind);
};

struct CompositeStep {
  Op op;
  Ints operands;  // Positions among the composite's operands, followed by the earlier steps'
                  // results.
};

template <typename... Kinds>
bool Holds(const Op& op) {
  static_assert(((kIndexIn<Kinds, OpVariant> < std::variant_size_v<OpVariant>) && ...));
  return ((op.index() == kIndexIn<Kinds, OpVariant>) || ...);
}

// Null for a plain op.
const op::Verbatim* VerbatimOf(const Op& op);
inline op::Verbatim* VerbatimOf(Op& op) {
  return const_cast<op::Verbatim*>(VerbatimOf(std::as_const(op)));
}

}  // namespace grapnel

#endif  // GRAPNEL_GRAPH_OPS_H_
