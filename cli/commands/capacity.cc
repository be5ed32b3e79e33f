#include "reports/prices/capacity.h"

#include <algorithm>

#include "base/file.h"
#include "base/status.h"
#include "cli/commands/commands.h"
#include "cli/flags.h"
#include "cli/progress.h"
#include "reports/page/html.h"

namespace grapnel::cli {
namespace {

void InGroup(const std::string& group, std::initializer_list<CLI::Option*> flags) {
  for (CLI::Option* flag : flags) flag->group(group);
}

class CapacityCommand : public ModelCommand {
 public:
  CapacityCommand() : ModelCommand(ModelRequest::kStep) { arguments_.rows = 10; }

  CLI::App& Declare(CLI::App& app) override {
    CLI::App& command = AddCommand(
        app, "capacity", "Predict how fast cards serve a language model, or find the cheapest",
        "grapnel capacity config.json --device h100 --input-tokens 1000 --output-tokens 200 "
        "--concurrency 32\n"
        "grapnel capacity config.json --lengths requests.csv --rate 20 --max-per-token 40ms "
        "--prices cards.csv");
    AddModelPath(command, arguments_, "A Hugging Face folder, or its config.json");
    AddRows(command, arguments_);
    AddReport(command, arguments_);
    command.add_flag("--curve", lists_curve_, "List throughput against latency for one replica");
    AddThreads(command, arguments_);
    DeclareLoad(command);
    DeclareDeployment(command);
    DeclareSearch(command);
    return command;
  }

 private:
  void DeclareLoad(CLI::App& command) {
    serving::Workload& workload = request_.search.workload;
    CLI::Option* input =
        AddCount(command, "--input-tokens", request_.lengths.input_tokens, "Of each prompt");
    CLI::Option* output =
        AddCount(command, "--output-tokens", request_.lengths.output_tokens, "Of each answer");
    CLI::Option* batch = AddCount(command, "--batch", workload.batch,
                                  "So many requests are handed to the engine at once");
    CLI::Option* clients =
        AddCount(command, "--concurrency", workload.concurrency,
                 "So many clients each send a request when their last has ended");
    InGroup("The load", {input->needs(output), output->needs(input),
                         command
                             .add_option("--lengths", request_.lengths_path,
                                         "Both lengths of real requests, one to a row")
                             ->type_name("FILE.csv")
                             ->excludes(input, output),
                         batch, clients->excludes(batch),
                         command
                             .add_option("--rate", workload.rate,
                                         "Requests a second, which arrive at random times")
                             ->check(CLI::PositiveNumber.description(""))
                             ->excludes(batch, clients)});
  }

  void DeclareDeployment(CLI::App& command) {
    serving::ServerOptions& server = request_.search.server;
    InGroup("The cards",
            {AddDevices(command, arguments_,
                        "A built-in card or a card's file. Several are searched: by default those "
                        "in --prices, or else all"),
             AddChoice(command, "--precision", request_.precision,
                       "Of the weights; by default as the model's files have them")
                 ->type_name("fp16|bf16|int8|fp8|fp4|int4"),
             command.add_flag("--fp8-cache,!--no-fp8-cache", request_.search.fp8_cache,
                              "Whether keys and values take a byte each"),
             command
                 .add_option("--parallel", request_.parallel,
                             "One replica's layout, as in tp=4,pp=2 or dp=8,ep=8")
                 ->type_name("LAYOUT"),
             AddCount(command, "--replicas", request_.replicas, "How many share the load"),
             command
                 .add_option("--prefill-parallel", request_.prefill_parallel,
                             "The layout of separate workers that read the prompts")
                 ->type_name("LAYOUT"),
             AddCount(command, "--prefill-replicas", request_.prefill_replicas,
                      "How many such workers there are")});
    InGroup("The server",
            {AddChoice(command, "--server", server.server,
                       "Its scheduling, its defaults and its overheads"),
             AddCount(command, "--max-step-tokens", server.max_step_tokens,
                      "The most tokens in a step: vLLM's max_num_batched_tokens"),
             AddCount(command, "--max-sequences", server.max_sequences,
                      "The most requests in a step: vLLM's max_num_seqs"),
             command.add_option("--memory-fraction", server.memory_fraction,
                                "The share of memory that it takes: vLLM's gpu_memory_utilization"),
             command.add_flag("--mixed-steps,!--no-mixed-steps", server.mixes,
                              "Whether decoding goes on in a step that reads prompts")});
  }

  void DeclareSearch(CLI::App& command) {
    serving::SearchRequest& search = request_.search;
    InGroup(
        "A search",
        {AddTimeLimit(
             command, "--max-first-token", [&search](double us) { search.max_first_token_us = us; },
             "The longest wait for a first token")
             ->type_name("500ms"),
         AddTimeLimit(
             command, "--max-per-token", [&search](double us) { search.max_per_token_us = us; },
             "The longest time for each later token"),
         AddChoice(command, "--statistic", search.statistic,
                   "What those two limit, over the requests"),
         AddPrices(command, request_.prices_path,
                   "to find the cheapest; without it, the fewest cards win"),
         AddCount(command, "--max-gpus", search.max_cards, "The most cards to use")
             ->capture_default_str()});
  }

  Printout RunOn(Model model, Notes& notes) override {
    request_.devices = arguments_.devices;
    request_.with_curve = lists_curve_ || !arguments_.report.empty();
    request_.search.threads = arguments_.execution.session.threads;
    constexpr double kQuickestTokenUs = 1000;
    if (std::min(request_.search.max_first_token_us, request_.search.max_per_token_us) <
        kQuickestTokenUs)
      notes.emplace_back(
          "a limit is under a millisecond; a bare number is microseconds, so give a unit as in "
          "50ms");
    ProgressBar bar;
    bar.Show("simulating");
    ASSIGN_OR_RETURN(const Capacity capacity, CapacityPlanner().Plan(model, request_, notes));
    if (!arguments_.report.empty())
      RETURN_IF_ERROR(
          WriteFiles({{arguments_.report, CapacityHtml(model.page_title, capacity, notes)}}));
    return arguments_.json ? Dump(CapacityJson(capacity))
                           : CapacityText(capacity, arguments_.rows, lists_curve_);
  }

  FileRoles Files() const override {
    FileRoles roles = Command::Files();
    roles.Reads("--prices", request_.prices_path);
    roles.Reads("--lengths", request_.lengths_path);
    return roles;
  }

  CapacityRequest request_;
  bool lists_curve_ = false;
};

}  // namespace

std::unique_ptr<Command> MakeCapacity() { return std::make_unique<CapacityCommand>(); }

}  // namespace grapnel::cli
