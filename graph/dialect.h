#ifndef GRAPNEL_GRAPH_DIALECT_H_
#define GRAPNEL_GRAPH_DIALECT_H_

#include <string_view>

namespace grapnel {

// All that the code outside formats/ may ask about the format that a graph came from.
struct Dialect {
  // How it reads.
  bool names_each_output = false;    // Otherwise a tensor is named by its node and position.
  bool declares_inputs = false;      // Otherwise any placeholder may be a leftover.
  bool lists_tensors_apart = false;  // Its inputs and weights are not among its nodes.
  bool has_input_keys = false;       // An input answers to its key and to its tensor's name.
  bool takes_vector_flags = false;   // A branch goes by a vector's one element, not by its length.
  bool carries_invariants = true;    // A loop's body must return the operands that it only reads.
  bool has_standard_bodies = false;  // Its norms, rotations and attention come as composites.
  bool (*reads_dataset)(std::string_view op) = nullptr;  // Its results lead with a batch.

  // What it can write, and what every runtime of it then does.
  bool is_written = true;  // Otherwise its models are saved only in Grapnel's format.
  bool fuses_epilogues =
      true;  // Its runtime fuses a product, a bias, a side input and an activation.
  bool products_take_bias = false;
  bool has_oihw_filters = false;
  bool has_hard_swish = false;
  bool has_whole_layer_norm = false,
       has_whole_gelu = false;  // Set where the user asks for an opset.
  bool has_relu6_in_doubles = true;
  bool pads_any_window = false;     // Otherwise only a 2-D convolution takes explicit padding.
  bool dilates_any_filter = false;  // Otherwise only a dense 2-D one is dilated.
};

}  // namespace grapnel

#endif  // GRAPNEL_GRAPH_DIALECT_H_
