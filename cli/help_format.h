#ifndef GRAPNEL_CLI_HELP_FORMAT_H_
#define GRAPNEL_CLI_HELP_FORMAT_H_

#include <string>

#include "CLI/CLI.hpp"
#include "absl/strings/str_replace.h"

namespace grapnel::cli {

// Shows what to type after each flag, and not the parser's own notes on types and checks.
class HelpFormat : public CLI::Formatter {
 public:
  HelpFormat() {
    enable_footer_formatting(false);
    column_width(36);
    right_column_width(64);
  }

  std::string make_option_name(const CLI::Option* option, bool is_positional) const override {
    return absl::StrReplaceAll(Formatter::make_option_name(option, is_positional),
                               {{"{false}", ""}});
  }

  std::string make_option_opts(const CLI::Option* option) const override {
    if (option->get_expected_max() == 0 || option->get_positional()) return "";
    const std::string type = option->get_type_name();
    return " " + absl::StrReplaceAll(type.substr(0, type.find(':')),
                                     {{"UINT", "N"}, {"INT", "N"}, {"FLOAT", "NUMBER"}});
  }

  std::string make_option_desc(const CLI::Option* option) const override {
    const std::string standard = option->get_expected_max() > 0 ? option->get_default_str() : "";
    return option->get_description() + (standard.empty() ? "" : " (by default " + standard + ")") +
           (option->get_required() && !option->get_positional() ? " (required)" : "");
  }
};

}  // namespace grapnel::cli

#endif  // GRAPNEL_CLI_HELP_FORMAT_H_
