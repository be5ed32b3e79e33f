#ifndef GRAPNEL_BASE_SUGGESTIONS_H_
#define GRAPNEL_BASE_SUGGESTIONS_H_

#include <string>
#include <string_view>
#include <vector>

// Help that a message can offer.

namespace grapnel {

// As in "; did you mean 'logits'?", with up to three names. Empty if none is near.
std::string DidYouMean(std::string_view name, const std::vector<std::string>& known);

// The word as a POSIX shell must be given it, so that a suggested flag can be pasted.
std::string ShellWord(std::string_view word);

}  // namespace grapnel

#endif  // GRAPNEL_BASE_SUGGESTIONS_H_
