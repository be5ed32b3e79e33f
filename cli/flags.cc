#include "cli/flags.h"

#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "absl/strings/strip.h"

namespace grapnel::cli {
namespace {

Budget& BudgetOf(Arguments& arguments) {
  return arguments.budget ? *arguments.budget : arguments.budget.emplace();
}

void AddMaxMemory(CLI::App& command, const std::function<void(const int64_t&)>& take,
                  const std::string& help) {
  command.add_option_function<int64_t>("--max-memory", take, help)
      ->transform(CLI::AsSizeValue(/*kb_is_1000=*/true).description(""))
      ->type_name("BYTES|2GiB");
}

}  // namespace

CLI::App& AddCommand(CLI::App& app, const std::string& name, const std::string& help,
                     const std::string& examples) {
  app.footer(absl::StrCat(app.get_footer(), "\n", examples));
  return *app.add_subcommand(name, help)->footer("Examples:\n" + examples);
}

std::function<std::string(std::string)> InUnitsOf(double us) {
  return [us](const std::string& text) {
    for (const auto& [unit, unit_us] :
         {std::pair("us", 1.0), {"µs", 1.0}, {"ms", 1e3}, {"s", 1e6}}) {
      std::string_view number = text;
      if (double count = 0; absl::ConsumeSuffix(&number, unit) && absl::SimpleAtod(number, &count))
        return absl::StrFormat("%.17g", count * unit_us / us);
    }
    return text;
  };
}

std::string CheckDevice(const std::string& name) {
  return std::string(CheckDeviceName(name).message());
}

CLI::Option* AddTimeLimit(CLI::App& command, const std::string& name,
                          const std::function<void(double)>& take, const std::string& help) {
  return command.add_option_function<double>(name, take, help + "; a bare number is microseconds")
      ->transform(InUnitsOf(1))
      ->check(CLI::Range(0.0, 1e15).description(""))
      ->type_name("20ms");
}

void AddJson(CLI::App& command, Arguments& arguments) {
  command.add_flag("--json", arguments.json, "Print one JSON object");
}

void AddRows(CLI::App& command, Arguments& arguments) {
  command.add_option("--rows", arguments.rows, "How many rows the table has; 0 for all")
      ->check(CLI::NonNegativeNumber)
      ->capture_default_str();
}

void AddReport(CLI::App& command, Arguments& arguments) {
  command.add_option("--report", arguments.report, "Write the result as one web page, with charts")
      ->type_name("FILE.html");
}

void AddTrace(CLI::App& command, Arguments& arguments) {
  command.add_option("--trace", arguments.trace, "Write the schedule as a Chrome trace")
      ->type_name("FILE");
}

void AddModelPath(CLI::App& command, Arguments& arguments, const std::string& help) {
  AddJson(command, arguments);
  command.add_option("MODEL", arguments.model, help)->required();
}

void AddModel(CLI::App& command, Arguments& arguments) {
  AddModelPath(command, arguments,
               "A Hugging Face folder or its config.json, a SavedModel's folder, a GraphDef, a "
               ".pbtxt, .meta or .onnx file, or a Grapnel model");
  command
      .add_option("--signature", arguments.signature,
                  "A SavedModel's signature (by default serving_default)")
      ->type_name("KEY");
  command
      .add_option("--tags", arguments.tags,
                  "The tags of a SavedModel's MetaGraph (by default serve)")
      ->type_name("TAG,TAG");
  command
      .add_option(
          "--feed", arguments.feeds,
          "Start at a tensor, with a shape such as 1x224x224x3 or the values in a .npy file")
      ->type_name("NAME=SHAPE|FILE")
      ->allow_extra_args(false)
      ->check(CheckFeed);
  command.add_option("--dim", arguments.dims, "Give a size that the model names, in every input")
      ->type_name("NAME=SIZE")
      ->allow_extra_args(false)
      ->check(CheckDim);
  command.add_option("--fetch", arguments.fetches, "End at a tensor; `run` saves it in the file")
      ->type_name("NAME[=FILE.npy]")
      ->allow_extra_args(false);
  command.add_option("--bind", arguments.bindings, "Make a tensor a constant")
      ->type_name("NAME=VALUE")
      ->allow_extra_args(false)
      ->check(CheckBinding);
}

void AddTrips(CLI::App& command, Arguments& arguments) {
  command
      .add_option("--trips", arguments.trips, "Price a loop at this many, unless sizes give them")
      ->check(CLI::Range(int64_t{0}, kMaxElements).description(""))
      ->type_name("N");
}

CLI::Option* AddPrices(CLI::App& command, std::string& path, const std::string& purpose) {
  return command.add_option("--prices", path, "Each device's cost for an hour, " + purpose)
      ->type_name("FILE.csv");
}

void AddPricedDevice(CLI::App& command, Arguments& arguments) {
  command
      .add_option("--device", arguments.device.name, "The device to price for: " + DeviceNames())
      ->type_name("NAME")
      ->check(CheckDevice)
      ->capture_default_str();
}

CLI::Option* AddDevices(CLI::App& command, Arguments& arguments, const std::string& help) {
  return command.add_option("--device", arguments.devices, help)
      ->type_name("NAME")
      ->allow_extra_args(false)
      ->delimiter(',')
      ->check(CheckDevice);
}

CLI::Option* AddThreads(CLI::App& command, Arguments& arguments) {
  return command
      .add_option("--threads", arguments.execution.session.threads,
                  "How many threads to use (by default every core)")
      ->check(CLI::Range(1, kMaxThreads))
      ->each([&arguments](const std::string&) { arguments.device.threads_given = true; });
}

void AddThreadsAndPasses(CLI::App& command, Arguments& arguments) {
  AddThreads(command, arguments);
  command
      .add_option_function<std::vector<std::string>>(
          "--disable-pass",
          [&arguments](const auto& chosen) {
            arguments.execution.disabled_passes.insert(chosen.begin(), chosen.end());
          },
          "Skip a pass that `optimize --list-passes` lists")
      ->allow_extra_args(false)
      ->delimiter(',')
      ->check([](const std::string& name) { return std::string(CheckPassName(name).message()); })
      ->type_name("NAME");
}

void AddExecution(CLI::App& command, Arguments& arguments) {
  AddThreadsAndPasses(command, arguments);
  SessionOptions& session = arguments.execution.session;
  AddChoice(command, "--precision", session.precision,
            "The arithmetic of convolutions and matmuls");
  command.add_flag("!--no-winograd", session.winograd, "Compute every convolution directly");
  command.add_flag("!--onednn-only", session.own_convolutions,
                   "Leave every convolution on the CPU to oneDNN");
  command.add_flag("!--no-optimize", arguments.execution.optimize, "Take the graph as it is");
}

void AddBackend(CLI::App& command, Arguments& arguments) {
  SessionOptions& session = arguments.execution.session;
  command.add_option("--device", "The kernels to run on")
      ->check([&session](const std::string& name) {
        return std::string(ChooseBackend(name, session).message());
      })
      ->type_name("cpu|reference|cuda[:N]")
      ->default_str("cpu");
  command
      .add_option("--autotune-cache", session.autotune_cache,
                  "Where the GPU's fastest engines are remembered; '' for nowhere")
      ->type_name("FILE")
      ->capture_default_str();
  AddExecution(command, arguments);
}

void AddMemoryBudget(CLI::App& command, Arguments& arguments, const std::string& help) {
  AddMaxMemory(command, [&arguments](int64_t bytes) { BudgetOf(arguments).bytes = bytes; }, help);
}

void AddMemoryToFit(CLI::App& command, Arguments& arguments) {
  AddMaxMemory(
      command, [&arguments](int64_t bytes) { arguments.max_bytes = bytes; },
      "Compute values again until it fits in this");
}

void AddRuntime(CLI::App& command, Arguments& arguments) {
  AddChoice(command, "--runtime", arguments.device.runtime,
            "On a card: a graph runtime such as TensorRT, PyTorch op by op, torch.compile, or "
            "Grapnel's own CUDA backend; for a "
            "language model also a server, a trainer with fused kernels, or one without");
}

void AddRuntimeAndBatches(CLI::App& command, Arguments& arguments, const std::string& batches_help,
                          const std::string& latency_help) {
  AddRuntime(command, arguments);
  command.add_option("--batches", arguments.batches, batches_help)
      ->type_name("1,8,64")
      ->allow_extra_args(false)
      ->delimiter(',')
      ->check(CLI::Range(int64_t{1}, BatchPricer::kMaxBatch));
  AddTimeLimit(
      command, "--max-latency", [&arguments](double us) { BudgetOf(arguments).time_us = us; },
      latency_help);
}

}  // namespace grapnel::cli
