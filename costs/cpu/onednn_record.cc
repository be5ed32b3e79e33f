// The terms of oneDNN's convolutions and matmuls.

#include <algorithm>

#include "costs/cpu/kernel_records.h"
#include "graph/op_traits.h"

namespace grapnel {
namespace {

// Vectors lie along n. `useful` is the share of the product's terms that oneDNN computes.
void AddLibraryProduct(CpuTerms& terms, const MatrixProduct& product, double useful) {
  const Device& device = terms.device;
  const auto [count, m, n, k] = product;
  terms.launches = 4;
  const double fma_steps = 2 * device.vector_gflops / device.fma_gflops / device.threads;
  terms.AddSteps(kProducts, count * m * n * k * useful / device.lanes * fma_steps);
  terms.AddSteps(kPadding,
                 count * m * (terms.Vectors(n) - n / device.lanes) * k * useful * fma_steps);
  terms.AddSteps(kSteps, 4 * count * m * terms.Vectors(n) / device.threads);
  if (const Epilogue* epilogue = EpilogueOf(terms.query.op))
    terms.AddSteps(kActivations,
                   terms.Outputs() / device.lanes / device.threads *
                       (ActivationSteps(epilogue->activation) + epilogue->operand_count()));
}

void AddLibraryMatMul(CpuTerms& terms, const op::MatMul& op) {
  const Facts& right = terms.query.in[1];
  const MatrixProduct product = MatrixProduct::Of(op, terms.query.in, terms.query.out[0]);
  terms.demand.kind = KernelClass::kMatMul;
  AddLibraryProduct(terms, product, 1);
  if (!right.constant) terms.AddPass(kRepack, 0.75 * Real(right.type.bytes()));
  terms.AddSteps(kTileStarts, 200 * product.count / terms.device.threads);
  terms.AddSteps(kTransposing, product.count * product.k *
                                   (op.transpose_a * product.m + op.transpose_b * product.n) / 4 /
                                   terms.device.threads);
  terms.Describe(product.count, product.m, product.n, product.k);
  terms.demand.EndScope();
  terms.Describe(op.transpose_a, op.transpose_b, right.constant.has_value(), product.n * product.k);
  terms.demand.likeness = Likeness::Of(product.count * product.m, {product.n, product.k, 1},
                                       op.transpose_a + 2 * op.transpose_b);
}

void AddLibraryConvolution(CpuTerms& terms, const ConvProblem& conv) {
  const Query& query = terms.query;
  const Geometry& geometry = conv.geometry;
  const double threads = terms.device.threads, macs = Real(terms.work.macs);
  MatrixProduct product = MatrixProduct::Of(conv);
  terms.demand.kind =
      std::array{KernelClass::kConv, KernelClass::kConvBackpropInput,
                 KernelClass::kConvBackpropFilter}[static_cast<int>(conv.direction)];
  const bool of_filter = conv.direction == Direction::kBackpropFilter;
  if (geometry.groups > 1) {
    terms.demand.kind = KernelClass::kGroupedConv;
    // A depthwise kernel's vectors lie along the groups.
    if (product.n == 1) std::swap(product.n, product.count);
    if (conv.direction != Direction::kForward)
      terms.AddSteps(kGradient, macs / terms.device.lanes / threads);
    // oneDNN vectorizes a depthwise filter gradient only up to three taps wide.
    if (of_filter && geometry.axes[2].size > 3) terms.AddSteps(kScalarLoop, 2 * macs / threads);
  }
  // Rows of taps that fall on padding are skipped.
  const Geometry::Axis& height = geometry.axes[1];
  const double margin =
      Real(height.before) * Real(height.before + 1) + Real(height.after) * Real(height.after + 1);
  const double inside =
      std::max(1 - margin / 2 / Real(height.stride) / Real(height.size) / Real(height.output), 0.1);
  AddLibraryProduct(terms, product,
                    inside / (conv.direction == Direction::kBackpropInput ? conv.strides() : 1));
  if (conv.strides() > 1)
    terms.AddSteps(kStrided, Real(geometry.batch * geometry.input_pixels()) *
                                 terms.Vectors(Real(geometry.in_channels)) * 4 / threads);
  // Each tap, or for a filter gradient each output row, is a short sum of its own.
  const double sums = of_filter
                          ? product.m * Real(geometry.batch * height.output)
                          : Real(geometry.batch * geometry.output_pixels()) * Real(geometry.taps());
  terms.AddSteps(kRows, sums * product.count * terms.Vectors(product.n) / threads);
  if (of_filter || !query.in[1].constant)
    terms.AddPass(kRepack, 3 * Real((of_filter ? query.out[0] : query.in[1].type).bytes()));
  terms.Describe(geometry);
  terms.Describe(static_cast<int>(conv.direction), geometry.groups,
                 !of_filter && query.in[1].constant,
                 Real(geometry.in_channels) * Real(geometry.axes[2].input),
                 Real(geometry.out_channels) * Real(geometry.axes[2].output),
                 geometry.batch % terms.device.threads, geometry.axes[2].dilation);
  terms.DescribeMore(geometry.in_channels / geometry.groups);
}

void AddLibraryTerms(CpuTerms& terms) {
  const Query& query = terms.query;
  if (terms.work.macs == 0) return AddLoopTerms(terms);
  if (const auto* product = std::get_if<op::MatMul>(&query.op))
    return AddLibraryMatMul(terms, *product);
  AddLibraryConvolution(terms, *ConvProblem::Of(query.op, query.in, query.out));
}

}  // namespace

CpuKernelRecord OneDnnRecord() { return {.add_terms = AddLibraryTerms}; }

}  // namespace grapnel
