#include "formats/files.h"

#include <filesystem>

#include "formats/native/native.h"
#include "formats/npy/npy.h"
#include "graph/text.h"
#include "tests/support/harness.h"

namespace grapnel::testing {
namespace {

SharedBytes Shared(const std::string& bytes) { return SharedBytes::FromCord(absl::Cord(bytes)); }

std::vector<std::string> Listing(const Graph& graph) {
  std::vector<std::string> lines;
  for (const Node* node : graph.nodes()) lines.push_back(ToString(*node));
  std::ranges::sort(lines);
  return lines;
}

TEST(Native, RoundTripsFusedAndOpaqueNodes) {
  const Optimized fused = Optimize(
      "x = f32[?,4,4,3]; c = conv(x, #f32[1,1,3,3]); y = leaky_relu{alpha=0.1}(add(add(c, "
      "#f32[3]), x));"
      "u = opaque{name=Foo payload=bytes gives=f32[?,2]}(y); relu(u, ^u)");
  const Graph back =
      native::Read(SharedBytes::FromCord(native::Write(fused.graph).value())).value();
  EXPECT_EQ(Listing(back), Listing(fused.graph));
  EXPECT_EQ(back.Find("y")->notes.replaced, fused.graph.Find("y")->notes.replaced);
  EXPECT_EQ(back.Find("u")->As<op::Opaque>()->payload, "bytes");
}

// This file was written by the first release. It must never be regenerated.
TEST(Native, OpensVersion1) {
  const Graph stored = ReadModel("tests/formats/residual_block.v1.grapnel").value().graph;
  Graph original = ReadModel("examples/residual_block.pbtxt").value().graph;
  ASSERT_TRUE(SelectInterface(original, {}, {}).ok());
  EXPECT_THAT(Expression(stored), HasSubstr("conv+bias+side+relu("));
  EXPECT_TRUE(SameResults(stored, original));
}

// Nor must this, which was made from ONNX: a layer normalization, and an If with a Neg or a Relu.
TEST(Native, OpensVersion2) {
  const Graph stored = ReadModel("tests/formats/branches.v2.grapnel").value().graph;
  EXPECT_EQ(stored.source.format, SourceFormat::kOnnx);
  const Graph again = native::Read(SharedBytes::FromCord(native::Write(stored).value())).value();
  for (const Graph* graph : {&stored, &again}) {
    EXPECT_EQ(graph->NodesOf<op::If>().size(), 1);
    EXPECT_THAT(graph->NodesOf<op::Opaque>(), ::testing::IsEmpty());
  }
  for (const bool flag : {false, true}) {
    const TensorMap feeds = {{"x", Tensor::FromReals(DType::kF32, {1, 2}, {1, 3})},
                             {"flag", Tensor::Scalar(DType::kBool, flag)}};
    EXPECT_THAT(TryRun(stored, feeds, {}).value().at("y").ToReals(),
                ::testing::Pointwise(::testing::DoubleNear(1e-4),
                                     flag ? std::vector{2.0, -3.0} : std::vector{0.0, 3.0}));
  }
}

// Nor this, which is the same model in version 3, where a composite is named "region".
TEST(Native, OpensVersion3) {
  const Graph stored = ReadModel("tests/formats/branches.v3.grapnel").value().graph,
              older = ReadModel("tests/formats/branches.v2.grapnel").value().graph;
  EXPECT_EQ(stored.NodesOf<op::If>().size(), 1);
  EXPECT_THAT(stored.NodesOf<op::Composite>(), Not(::testing::IsEmpty()));
  const TensorMap feeds = {{"x", Tensor::FromReals(DType::kF32, {1, 2}, {1, 3})},
                           {"flag", Tensor::Scalar(DType::kBool, 1)}};
  EXPECT_THAT(TryRun(stored, feeds, {}).value().at("y").ToReals(),
              ::testing::Pointwise(::testing::DoubleNear(1e-5),
                                   TryRun(older, feeds, {}).value().at("y").ToReals()));
}

// This has its scales in f32.
TEST(Native, OpensVersion4AndWritesItsScalesInHalves) {
  const std::string path = "tests/formats/int4_layer.v4.grapnel";
  const Graph stored = ReadModel(path).value().graph;
  const absl::Cord written = native::Write(stored).value();
  constexpr size_t kScales = 256;
  EXPECT_LT(written.size(), std::filesystem::file_size(path) - kScales);
  const Graph again = native::Read(SharedBytes::FromCord(written)).value();
  const TensorMap feeds = RandomFeeds(stored);
  EXPECT_EQ(TryRun(again, feeds, {}).value().at("y").ToReals(),
            TryRun(stored, feeds, {}).value().at("y").ToReals());
}

TEST(Native, RefusesControlFlowWithoutABody) {
  for (const Op& op : {Op(op::Call{}), Op(op::If{}), Op(op::While{})}) {
    Graph graph = Parse("y = opaque{name=Foo gives=f32[2]}(f32[2])");
    graph.SetOp(graph.Find("y"), op);
    const SharedBytes file = SharedBytes::FromCord(native::Write(graph).value());
    EXPECT_THAT(native::Read(file).status().message(), HasSubstr("it has 0 bodies"));
  }
}

TEST(Native, RefusesEveryTruncationAndAnyDamageToTheHeader) {
  const std::string whole(native::Write(Parse("add(f32[2], #f32[2])")).value());
  for (size_t size = 0; size < whole.size(); ++size)
    EXPECT_FALSE(native::Read(Shared(whole.substr(0, size))).ok()) << size;
  std::string damaged = whole;
  damaged[30] ^= 1;
  EXPECT_THAT(native::Read(Shared(damaged)).status().message(), HasSubstr("damaged"));
}

TEST(Npy, RoundTrips) {
  for (const Tensor& tensor : {Tensor::Scalar(DType::kF16, 1.5), Tensor::Indices({1, -2}),
                               Tensor::FromReals(DType::kBool, {2, 0}, {})}) {
    const Tensor back = npy::Read(SharedBytes::FromCord(npy::Write(tensor))).value();
    EXPECT_TRUE(back.type() == tensor.type());
    EXPECT_EQ(back.ToReals(), tensor.ToReals());
  }
}

absl::StatusOr<Tensor> ReadNpy(const std::string& header, const std::string& data) {
  return npy::Read(Shared(std::string("\x93NUMPY\x01\x00", 8) + static_cast<char>(header.size()) +
                          '\0' + header + data));
}

TEST(Npy, ReadsColumnMajorAndRefusesWhatItCannotRead) {
  EXPECT_THAT(ReadNpy("{'descr': '|u1', 'fortran_order': True, 'shape': (2, 3), }", "\1\4\2\5\3\6")
                  .value()
                  .ToInts(),
              ElementsAre(1, 2, 3, 4, 5, 6));
  EXPECT_THAT(
      ReadNpy("{'descr': '<U1', 'fortran_order': False, 'shape': (), }", "abcd").status().message(),
      HasSubstr("'<U1'"));
  EXPECT_THAT(ReadNpy("{'descr': '<f4', 'fortran_order': False, 'shape': (2,), }", "abcd")
                  .status()
                  .message(),
              HasSubstr("takes 8 bytes"));
}

TEST(Npy, ReadsEveryHeaderThatNumPyDoes) {
  for (const auto& [header, data] : std::initializer_list<std::pair<const char*, std::string>>{
           {"{'descr': '<u1', 'fortran_order': False, 'shape': (2,), }", "\1\2"},
           {"{'descr': 'uint8', 'fortran_order': False, 'shape': (2L, 1L), }", "\1\2 and more"},
           {R"({"shape": (1, 2), "descr": "=i1", "fortran_order": True})", "\1\2"},
           {"{'descr': '>i2', 'fortran_order': False, 'shape': (2,), }", {"\0\1\0\2", 4}},
           {"{'descr': '>f2', 'fortran_order': True, 'shape': (2, 1), }", {"\x3c\0\x40\0", 4}}})
    EXPECT_THAT(ReadNpy(header, data).value().ToInts(), ElementsAre(1, 2)) << header;
}

TEST(Files, AreAllWrittenOrNoneIs) {
  const std::filesystem::path folder = ::testing::TempDir() + "/all_or_none";
  std::filesystem::create_directory(folder);
  const Tensor one = Tensor::Scalar(DType::kF32, 1);
  EXPECT_THAT(
      WriteTensorFiles({{folder / "a.npy", one}, {folder / "missing/b.npy", one}}).message(),
      HasSubstr("missing/b.npy"));
  EXPECT_TRUE(std::filesystem::is_empty(folder));
}

}  // namespace
}  // namespace grapnel::testing
