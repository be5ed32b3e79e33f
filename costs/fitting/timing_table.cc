#include "costs/fitting/timing_table.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "base/csv.h"
#include "base/enum_names.h"
#include "base/status.h"
#include "base/text.h"
#include "graph/addressing/geometry.h"
#include "graph/infer.h"
#include "graph/standard_bodies.h"

namespace grapnel {
namespace {

// Reads one row's cells by column, and keeps the first complaint.
class Cells {
 public:
  Cells(const Csv& csv, const Csv::Row& row) : header_(csv.header), cells_(row.cells) {}

  bool Has(std::string_view column) const { return std::ranges::count(header_, column) > 0; }

  std::string Text(std::string_view column) {
    const auto found = std::ranges::find(header_, column);
    if (std::count(found, header_.end(), column) > 1)
      status.Update(Invalid("there are two columns named ", column));
    return found == header_.end() ? "" : cells_[found - header_.begin()];
  }

  double Number(std::string_view column, double least, double most, bool is_whole) {
    const std::string text = Text(column);
    double value = 0;
    if (absl::SimpleAtod(text, &value) && value >= least && value <= most &&
        (!is_whole || value == std::floor(value)))
      return value;
    status.Update(!Has(column)
                      ? Invalid("there is no column named ", column)
                      : Invalid("column ", column, " is ", Quoted(text), ", but must be a ",
                                is_whole ? "whole " : "", "number from ", least, " to ", most));
    return least;
  }

  int64_t Size(std::string_view column, int64_t least = 1, double most = 1e9) {
    const auto size = static_cast<int64_t>(Number(column, static_cast<double>(least), most, true));
    // A fixed mix, so that the same rows always fall in the same folds.
    group = (group ^ size) * 0x9E3779B97F4A7C15 + 1;
    return size;
  }
  int64_t SizeOr(std::string_view column, int64_t least) {
    return Text(column).empty() ? least : Size(column, least);
  }

  template <typename Enum>
  Enum ChoiceOr(std::string_view column, Enum otherwise) {
    const std::string text = absl::AsciiStrToLower(Text(column));
    const std::optional<Enum> chosen = EnumNamed<Enum>(text);
    if (!chosen && !text.empty())
      status.Update(Invalid("column ", column, " is ", Quoted(text),
                            ", but must be one of: ", EnumNames(otherwise)));
    return chosen.value_or(otherwise);
  }
  bool Flag(std::string_view column) {
    return !Text(column).empty() && Number(column, 0, 1, true) == 1;
  }

  absl::Status status;
  uint64_t group = 0;

 private:
  const std::vector<std::string>&header_, &cells_;
};

Facts Fed(Ints sizes) { return {{DType::kF32, sizes}}; }
// Pricing never reads a constant's elements.
Facts Weights(Ints sizes) { return {{DType::kF32, sizes}, {}, Tensor()}; }

absl::Status ReadConvolution(Cells& cells, TimingRow& row) {
  const int64_t n = cells.Size("n");
  cells.group = 0;
  const Facts x = Fed({n, cells.Size("h"), cells.Size("w"), cells.Size("c")});
  const Facts w =
      Weights({cells.Size("r"), cells.Size("s"), x.shape()[3].value(), cells.Size("k")});
  const int64_t pad_h = cells.Size("pad_h", 0), pad_w = cells.Size("pad_w", 0);
  const Window window{.strides = {cells.Size("stride_h"), cells.Size("stride_w")},
                      .padding = Padding::kExplicit,
                      .pads = {pad_h, pad_h, pad_w, pad_w}};
  RETURN_IF_ERROR(cells.status);
  ASSIGN_OR_RETURN(const Shape output,
                   ConvOutputShape(window, FilterLayout::kHwio, x.shape(), w.shape()));
  if (output.elements() == 0) return Invalid("the filter is larger than the padded input");
  const Facts y = Fed(output.sizes()), sizes = {{DType::kI32, Shape::Vector(4)}};
  if (row.op_name == "conv_fwd") {
    row.op = op::Conv{window}, row.in = {x, w}, row.out = {y.type};
  } else if (row.op_name == "conv_bwd_data") {
    row.op = op::ConvBackpropInput{window}, row.in = {sizes, w, y}, row.out = {x.type};
  } else {
    row.op = op::ConvBackpropFilter{window}, row.in = {x, sizes, y}, row.out = {w.type};
  }
  return absl::OkStatus();
}

void ReadProduct(Cells& cells, TimingRow& row) {
  const int64_t b = cells.SizeOr("b", 1), m = cells.Size("m"), n = cells.Size("n"),
                k = cells.Size("k");
  const bool is_linear = row.op_name == "linear";
  const op::MatMul product{.transpose_a = cells.Flag("trans_a"),
                           .transpose_b = cells.Flag("trans_b"),
                           .epilogue = {.bias = is_linear}};
  Ints right = product.transpose_b ? Ints{n, k} : Ints{k, n};
  // A linear layer has one matrix of weights for the whole batch.
  if (!is_linear) right.insert(right.begin(), b);
  row.op = product;
  row.in = {Fed(product.transpose_a ? Ints{b, k, m} : Ints{b, m, k}),
            is_linear ? Weights(right) : Fed(right)};
  if (is_linear) row.in.push_back(Weights({n}));
  row.out = {Fed({b, m, n}).type};
}

// A language model's linear layer. Its rows do not make it another shape.
void ReadLayer(Cells& cells, TimingRow& row) {
  const int64_t m = cells.Size("m");
  cells.group = 0;
  const int64_t n = cells.Size("n"), k = cells.Size("k");
  row.op = op::MatMul{.transpose_b = true};
  row.in = {Fed({m, k}), Weights({n, k})}, row.out = {Fed({m, n}).type};
  row.setting.weights = cells.ChoiceOr("weights", NarrowFormat::kWide);
  row.setting.cast = cells.ChoiceOr("cast", InputCast::kKnownScale);
}

absl::Status ReadExperts(Cells& cells, TimingRow& row) {
  const int64_t tokens = cells.Size("tokens"), slices = cells.SizeOr("moe_tp", 1),
                cards = cells.SizeOr("moe_ep", 1);
  cells.group = 0;
  const int64_t hidden = cells.Size("hidden"), width = CeilDiv(cells.Size("expert_ffn"), slices),
                total = cells.Size("experts"), picks = cells.Size("top_k"),
                held = CeilDiv(total, cards);
  RETURN_IF_ERROR(cells.status);
  if (picks > total) return Invalid("column top_k exceeds column experts");
  op::Experts experts;
  experts.total = total;
  row.op = experts;
  const Facts matrix = Weights({held, width, hidden});
  row.in = {Fed({tokens, hidden}),
            {{DType::kI32, Ints{tokens, picks}}},
            Fed({tokens, picks}),
            matrix,
            matrix,
            Weights({held, hidden, width})};
  row.out = {row.in[0].type};
  row.setting.weights = cells.ChoiceOr("weights", NarrowFormat::kWide);
  const std::string listed = cells.Text("expert_tokens");
  std::vector<double> counts;
  for (const std::string_view word : absl::StrSplit(listed, ' ', absl::SkipEmpty())) {
    int64_t count = 0;
    if (!absl::SimpleAtoi(word, &count) || count < 0 || count > tokens)
      return Invalid("column expert_tokens has ", Quoted(word),
                     ", but each must be a whole number from 0 to ", tokens);
    counts.push_back(static_cast<double>(count));
  }
  if (counts.empty()) return absl::OkStatus();
  if (std::ssize(counts) != held)
    return Invalid("column expert_tokens has ", counts.size(), " numbers for ", held, " experts");
  row.setting.load = ExpertLoad::OfCounts(counts);
  return absl::OkStatus();
}

// Only its bytes matter, so both tensors are the whole one.
void ReadCollective(Cells& cells, CollectiveKind kind, TimingRow& row) {
  row.op = op::Collective{
      .kind = kind, .ranks = cells.Size("gpus", 2), .stride = cells.SizeOr("stride", 1)};
  cells.group = 0;
  row.in = {{{DType::kU8, Ints{cells.Size("bytes", 1, /*most=*/1e12)}}}},
  row.out = {row.in[0].type};
  row.setting.in_server = cells.Flag("in_server");
}

// Heads that share their keys lie along an axis of their own, as the optimizer leaves them.
absl::Status ReadAttention(Cells& cells, TimingRow& row) {
  const int64_t batch = cells.Size("batch"), queries = cells.Size("q_len"),
                keys = queries + cells.SizeOr("past_len", 0), heads = cells.Size("heads"),
                kv_heads = cells.Text("kv_heads").empty() ? heads : cells.Size("kv_heads"),
                depth = cells.Size("head_dim");
  RETURN_IF_ERROR(cells.status);
  if (heads % kv_heads != 0) return Invalid("column kv_heads must divide column heads");
  const Facts q = Fed({batch, kv_heads, heads / kv_heads, queries, depth}),
              cache = Fed({batch, kv_heads, 1, keys, depth}),
              as_is = Facts::Of(Tensor::Indices({0, 1, 2, 3, 4})),
              transposed = Facts::Of(Tensor::Indices({0, 1, 2, 4, 3}));
  row.op = AttentionBody().ToOp();
  row.in = {q, cache, cache, as_is, transposed, as_is, as_is, Weights({})};
  row.out = {q.type};
  row.setting.is_causal = row.setting.fills_cache = row.op_name == "causal_attention";
  return absl::OkStatus();
}

void ReadNorm(Cells& cells, TimingRow& row) {
  const Facts x = Fed({cells.Size("rows"), cells.Size("cols")}),
              columns = Weights({x.shape()[1].value()});
  row.op = NormBody{.centers = row.op_name == "ln"}.ToOp();
  row.in = {x, Facts::Of(Tensor::Indices({-1})), Weights({}), columns, columns};
  row.out = {x.type};
}

// A name that ends in u has a single number for its second operand.
bool ReadElementwise(Cells& cells, TimingRow& row) {
  const std::string_view name = row.op_name;
  const bool has_scalar = name.ends_with('u') && !name.ends_with("elu");
  const std::optional binary = EnumNamed<BinaryKind>(name.substr(0, name.size() - has_scalar));
  // GELU is priced as its error function.
  const std::optional unary = EnumNamed<UnaryKind>(name == "gelu" ? "erf" : name);
  if (!binary && !unary && name != "softmax") return false;
  const Facts x = Fed({cells.Size("rows"), cells.Size("cols")});
  row.in = {x}, row.out = {x.type};
  if (binary) row.op = op::Binary{*binary}, row.in.push_back(has_scalar ? Weights({}) : x);
  if (unary) row.op = op::Unary{*unary};
  if (name == "softmax") row.op = op::Softmax{};
  return true;
}

absl::StatusOr<TimingRow> ReadRow(Cells cells, bool measured) {
  TimingRow row{.device = cells.Text("device"),
                .op_name = absl::AsciiStrToLower(cells.Text("op")),
                .source = cells.Text("source")};
  if (const std::string precision = absl::AsciiStrToLower(cells.Text("precision"));
      !precision.empty()) {
    row.arithmetic = precision == "fp16" ? Arithmetic::kFp16 : EnumNamed<Arithmetic>(precision);
    if (!row.arithmetic)
      return Invalid("column precision is ", Quoted(precision),
                     ", but must be one of: ", EnumNames(Arithmetic()));
  }
  if (!cells.Has("op")) {
    // A list of convolution shapes needs none.
    if (measured || !cells.Has("stride_h"))
      return Invalid("there is no column named op; the header must be the first row");
    row.op_name = "conv_fwd";
  }
  const std::string& name = row.op_name;
  if (name == "conv_fwd" || name == "conv_bwd_data" || name == "conv_bwd_filter") {
    RETURN_IF_ERROR(ReadConvolution(cells, row));
  } else if (name == "matmul" || name == "bmm" || name == "linear") {
    ReadProduct(cells, row);
  } else if (name == "layer") {
    ReadLayer(cells, row);
  } else if (name == "experts") {
    RETURN_IF_ERROR(ReadExperts(cells, row));
  } else if (const auto kind = EnumNamed<CollectiveKind>(name)) {
    ReadCollective(cells, *kind, row);
  } else if (name == "attention" || name == "causal_attention") {
    RETURN_IF_ERROR(ReadAttention(cells, row));
  } else if (name == "ln" || name == "rms_norm") {
    ReadNorm(cells, row);
  } else if (!ReadElementwise(cells, row)) {
    return Invalid("column op is ", name.empty() ? "empty" : Quoted(name),
                   ", but must be conv_fwd, conv_bwd_data, conv_bwd_filter, matmul, bmm, linear, "
                   "layer, experts, attention, causal_attention, softmax, ln, rms_norm, an "
                   "elementwise function or a collective");
  }
  if (measured) row.time_us = cells.Number("time_us", 1e-3, 1e12, false);
  RETURN_IF_ERROR(cells.status);
  for (const Facts& operand : row.in) RETURN_IF_ERROR(operand.shape().Validate());
  RETURN_IF_ERROR(row.out[0].shape.Validate());
  row.shape_group = cells.group;
  return row;
}

}  // namespace

absl::StatusOr<std::vector<TimingRow>> ParseTimings(std::string_view text, bool measured) {
  ASSIGN_OR_RETURN(const Csv csv, ParseCsv(text));
  std::vector<TimingRow> rows;
  rows.reserve(csv.rows.size());
  for (const Csv::Row& row : csv.rows) {
    ASSIGN_OR_RETURN(rows.emplace_back(), Within(ReadRow({csv, row}, measured), "row ", row.line));
    rows.back().line = row.line;
  }
  return rows;
}

}  // namespace grapnel
