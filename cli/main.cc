#include <malloc.h>

#include <csignal>
#include <iostream>

#include "CLI/CLI.hpp"
#include "absl/log/globals.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/strip.h"
#include "base/enum_names.h"
#include "base/status.h"
#include "base/text.h"
#include "cli/commands.h"
#include "cli/help_format.h"
#include "cli/query/query.h"
#include "grapnel/c_api.h"

namespace grapnel::cli {
namespace {

constexpr int kBadInput = 1;
constexpr int kBadUsage = 2;

constexpr std::pair<const char*, const char*> kExamples[] = {
    {"inspect", "grapnel inspect saved_model/ --signature serving_default"},
    {"cost",
     "grapnel cost model.onnx --by scope --report cost.html\n"
     "grapnel cost model.onnx --train --optimizer adam --recompute\n"
     "grapnel cost model.pb --device h100 --precision fp16 --batches 1,8,64"},
    {"compare", "grapnel compare model.onnx --batches 1,32 --max-latency 20ms --prices cards.csv"},
    {"place", "grapnel place model.pb --device cpu --device a100 --max-memory 8GiB"},
    {"calibrate", "grapnel calibrate"},
    {"optimize",
     "grapnel optimize model.onnx -o faster.onnx --explain\n"
     "grapnel optimize model.pb -o frozen.pb --bind training=false"},
    {"quantize",
     "grapnel quantize model.onnx -o int8.onnx --data samples.npz --explain\n"
     "grapnel quantize decoder.onnx -o int4.onnx --weights int4"},
    {"run", "grapnel run model.pb --feed input=image.npy --fetch output=result.npy"},
    {"bench", "grapnel bench model.pb --feed input=8x224x224x3 --profile"},
    {"query", R"(echo '{"model": "model.pb", "device": "a100", "batch": 8}' | grapnel query)"}};

using Printout = absl::StatusOr<std::string>;
using Command = Printout (*)(const Arguments&, Notes&);

template <Printout (*kCommand)(const Arguments&, Model, Notes&),
          ModelRequest::Use kUse = ModelRequest::kValues>
Printout OnModel(const Arguments& arguments, Notes& notes) {
  ASSIGN_OR_RETURN(Model model, Load(arguments, kUse, notes));
  return Within(kCommand(arguments, std::move(model), notes), Printable(arguments.model));
}

bool IsTable(const std::string& path) {
  return absl::EndsWithIgnoreCase(path, ".csv") || absl::EndsWithIgnoreCase(path, ".tsv");
}

Printout CostOfModelOrRows(const Arguments& arguments, Notes& notes) {
  return IsTable(arguments.model) ? CostRows(arguments, notes)
                                  : OnModel<Cost, ModelRequest::kStep>(arguments, notes);
}

std::string CheckDevice(const std::string& name) {
  return std::string(CheckDeviceName(name).message());
}

// Takes a time such as "20ms" for a flag whose bare numbers count this many microseconds.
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

void RequirePrecision(const SessionOptions& session) {
  if (const absl::Status status = CheckPrecision(session); !status.ok())
    throw CLI::ValidationError("--precision", std::string(status.message()));
}

class CommandLine {
 public:
  CommandLine() : app_("Prices, optimizes and runs neural-network graphs.", "grapnel") {
    arguments_.execution.session.threads = std::min(AvailableThreads(), kMaxThreads);
    const std::string& cache = arguments_.device.cache_folder = CacheFolder();
    if (!cache.empty()) arguments_.execution.session.autotune_cache = cache + "/autotune.pb";
    app_.formatter(std::make_shared<HelpFormat>());
    app_.require_subcommand(1);
    AddCommand("inspect", "Show a model's inputs, outputs and ops",
               OnModel<Inspect, ModelRequest::kShapes>)
        .add_flag("--nodes", arguments_.list_nodes, "List every node");
    AddCost(AddCommand("cost", "Predict time and memory, op by op", CostOfModelOrRows));
    AddCompare(AddCommand("compare", "Price a model on many cards, precisions and batches",
                          OnModel<Compare, ModelRequest::kStep>));
    AddPlace(
        AddCommand("place", "Share a model between devices", OnModel<Place, ModelRequest::kStep>));
    AddCalibrate(
        AddBareCommand("calibrate", "Measure this host, or fit a card's timings", Calibrate));
    AddOptimize(AddCommand("optimize", "Rewrite a model, check the result, and save it",
                           OnModel<Optimize>));
    AddQuantize(AddCommand("quantize", "Store and compute layers in fewer bits, where that pays",
                           OnModel<Quantize>));
    AddBackend(AddCommand("run", "Compute a model's outputs", OnModel<Run>));
    CLI::App& bench = AddRows(AddBackend(AddCommand("bench", "Time a model", OnModel<Bench>)));
    bench.add_flag("--profile", arguments_.profile, "Time each node too");
    bench.add_option("--seconds", arguments_.bench.seconds, "How long to keep running")
        ->transform(InUnitsOf(1e6))
        ->check(CLI::Range(0.0, 3600.0))
        ->capture_default_str();
    bench.add_option("--runs", arguments_.bench.least_runs, "The least number of timed runs")
        ->check(CLI::Range(1, 1000000))
        ->capture_default_str();
    app_.add_subcommand("query", "Answer JSON lines on standard input with JSON lines")
        ->callback([this] {
          command_ = [](const Arguments&, Notes&) -> Printout {
            AnswerQueries(std::cin, std::cout);
            return "";
          };
        });
    for (const char* name : {"cost", "compare", "place", "optimize", "run", "bench"})
      AddTraining(*app_.get_subcommand(name));
    for (const char* name : {"cost", "compare"}) AddDataParallel(*app_.get_subcommand(name));
    for (const char* name : {"optimize", "run", "bench"}) {
      app_.get_subcommand(name)
          ->add_option("--max-memory", arguments_.max_bytes,
                       "Compute values again until it fits in this")
          ->transform(CLI::AsSizeValue(/*kb_is_1000=*/true).description(""))
          ->type_name("BYTES|2GiB");
    }
    for (const char* name : {"cost", "optimize", "quantize", "bench"}) {
      app_.get_subcommand(name)
          ->add_option("--report", arguments_.report, "Write charts and the graph as one web page")
          ->type_name("FILE.html");
    }
    for (const char* name : {"cost", "place", "optimize"}) {
      app_.get_subcommand(name)
          ->add_option("--trips", arguments_.trips,
                       "Price a loop at this many, unless sizes give them")
          ->check(CLI::Range(int64_t{0}, kMaxElements).description(""))
          ->type_name("N");
    }
    app_.set_version_flag("--version", "grapnel " GRAPNEL_VERSION);
    AddExamples();
  }

  int Main(int argc, char** argv) {
    if (argc == 1) {
      std::cout << app_.help();
      return kBadUsage;
    }
    try {
      app_.parse(argc, argv);
      if (arguments_.device.name == "cpu" && arguments_.devices.empty())
        RequirePrecision(arguments_.execution.session);
    } catch (const CLI::ParseError& error) {
      return app_.exit(error) == 0 ? 0 : kBadUsage;
    }
    Notes notes;
    const Printout report = command_(arguments_, notes);
    for (const std::string& note : notes) std::cerr << "note: " << note << "\n";
    if (report.ok() && std::cout << *report << std::flush) return 0;
    std::cerr << "error: "
              << (report.ok() ? "cannot write to standard output" : report.status().message())
              << "\n";
    return kBadInput;
  }

 private:
  void AddExamples() {
    std::string all = "Examples:";
    for (const auto& [name, lines] : kExamples) {
      app_.get_subcommand(name)->footer(absl::StrCat("Examples:\n", lines));
      absl::StrAppend(&all, "\n", lines);
    }
    app_.footer(all);
  }

  template <typename Enum>
  static CLI::Option* AddChoice(CLI::App& command, const std::string& name, Enum& value,
                                const std::string& help) {
    const std::vector<std::string> names(AllNames<Enum>().begin(), AllNames<Enum>().end());
    return command
        .add_option_function<std::string>(
            name, [&value](const std::string& text) { value = *EnumNamed<Enum>(text); }, help)
        ->transform(CLI::IsMember(names, CLI::ignore_case))
        ->type_name(absl::StrJoin(names, "|"))
        ->default_str(std::string(NameOf(value)));
  }

  CLI::App& AddBareCommand(const std::string& name, const std::string& help, Command run) {
    CLI::App& command = *app_.add_subcommand(name, help);
    command.callback([this, run] { command_ = run; });
    command.add_flag("--json", arguments_.json, "Print one JSON object");
    return command;
  }

  CLI::App& AddCommand(const std::string& name, const std::string& help, Command run) {
    CLI::App& command = AddBareCommand(name, help, run);
    command
        .add_option(
            "MODEL", arguments_.model,
            "A SavedModel's folder, a GraphDef, a .pbtxt, .meta or .onnx file, or a Grapnel model")
        ->required();
    command
        .add_option("--signature", arguments_.signature,
                    "A SavedModel's signature (by default serving_default)")
        ->type_name("KEY");
    command
        .add_option("--tags", arguments_.tags,
                    "The tags of a SavedModel's MetaGraph (by default serve)")
        ->type_name("TAG,TAG");
    command
        .add_option(
            "--feed", arguments_.feeds,
            "Start at a tensor, with a shape such as 1x224x224x3 or the values in a .npy file")
        ->type_name("NAME=SHAPE|FILE")
        ->allow_extra_args(false)
        ->check(CheckFeed);
    command
        .add_option("--dim", arguments_.dims, "Give a size that the model names, in every input")
        ->type_name("NAME=SIZE")
        ->allow_extra_args(false)
        ->check(CheckDim);
    command
        .add_option("--fetch", arguments_.fetches, "End at a tensor; `run` saves it in the file")
        ->type_name("NAME[=FILE.npy]")
        ->allow_extra_args(false);
    command.add_option("--bind", arguments_.bindings, "Make a tensor a constant")
        ->type_name("NAME=VALUE")
        ->allow_extra_args(false)
        ->check(CheckBinding);
    return command;
  }

  void AddPricedDevice(CLI::App& command) {
    command
        .add_option("--device", arguments_.device.name, "The device to price for: " + DeviceNames())
        ->type_name("NAME")
        ->check(CheckDevice)
        ->capture_default_str();
  }

  CLI::Option* AddThreads(CLI::App& command) {
    return command
        .add_option("--threads", arguments_.execution.session.threads,
                    "How many threads to use (by default every core)")
        ->check(CLI::Range(1, kMaxThreads))
        ->each([this](const std::string&) { arguments_.device.threads_given = true; });
  }

  void AddThreadsAndPasses(CLI::App& command) {
    AddThreads(command);

    command
        .add_option_function<std::vector<std::string>>(
            "--disable-pass",
            [this](const auto& chosen) {
              arguments_.execution.disabled_passes.insert(chosen.begin(), chosen.end());
            },
            "Skip a pass that `optimize --list-passes` lists")
        ->allow_extra_args(false)
        ->delimiter(',')
        ->check([](const std::string& name) { return std::string(CheckPassName(name).message()); })
        ->type_name("NAME");
  }

  CLI::App& AddBackend(CLI::App& command) {
    SessionOptions& session = arguments_.execution.session;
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
    return AddExecution(command);
  }

  CLI::App& AddExecution(CLI::App& command) {
    AddThreadsAndPasses(command);
    SessionOptions& session = arguments_.execution.session;
    AddChoice(command, "--precision", session.precision,
              "The arithmetic of convolutions and matmuls");
    command.add_flag("!--no-winograd", session.winograd, "Compute every convolution directly");
    command.add_flag("!--onednn-only", session.own_convolutions,
                     "Leave every convolution on the CPU to oneDNN");
    command.add_flag("!--no-optimize", arguments_.execution.optimize, "Take the graph as it is");
    return command;
  }

  CLI::App& AddRows(CLI::App& command) {
    command.add_option("--rows", arguments_.rows, "How many nodes the table lists; 0 for all")
        ->check(CLI::NonNegativeNumber)
        ->capture_default_str();
    return command;
  }

  Budget& budget() { return arguments_.budget ? *arguments_.budget : arguments_.budget.emplace(); }

  void AddMemory(CLI::App& command, const std::string& memory_help) {
    command
        .add_option_function<int64_t>(
            "--max-memory", [this](int64_t bytes) { budget().bytes = bytes; }, memory_help)
        ->transform(CLI::AsSizeValue(/*kb_is_1000=*/true).description(""))
        ->type_name("BYTES|2GiB");
  }

  void AddMemoryAndTrace(CLI::App& command, const std::string& memory_help) {
    AddMemory(command, memory_help);
    command.add_option("--trace", arguments_.trace, "Write the schedule as a Chrome trace")
        ->type_name("FILE");
  }

  void AddRuntimeAndBatches(CLI::App& command, const std::string& batches_help,
                            const std::string& latency_help) {
    AddChoice(command, "--runtime", arguments_.device.runtime,
              "On a card: a graph runtime such as TensorRT, PyTorch op by op, or torch.compile");
    command.add_option("--batches", arguments_.batches, batches_help)
        ->type_name("1,8,64")
        ->allow_extra_args(false)
        ->delimiter(',')
        ->check(CLI::Range(int64_t{1}, BatchPricer::kMaxBatch));
    command
        .add_option_function<double>(
            "--max-latency,--max-latency-us", [this](double us) { budget().time_us = us; },
            latency_help + "; a bare number is microseconds")
        ->transform(InUnitsOf(1))
        ->check(CLI::Range(0.0, 1e15))
        ->type_name("20ms");
  }

  void AddTraining(CLI::App& command) {
    TrainingOptions& options = arguments_.training.options;
    CLI::Option* train =
        command.add_flag("--train", arguments_.trains,
                         "Take a training step: the model, and each weight's gradient");
    command.add_option("--loss", options.losses, "Minimize this output, or the sum of these")
        ->type_name("OUTPUT")
        ->allow_extra_args(false)
        ->needs(train);
    command.add_option("--freeze", options.frozen, "Do not train the weights whose names match")
        ->type_name("PATTERN")
        ->allow_extra_args(false)
        ->needs(train);
    command
        .add_option_function<std::string>(
            "--optimizer",
            [&options](const std::string& name) {
              options.optimizer = EnumNamed<UpdateRule>(name);
            },
            "Also update the weights")
        ->transform(CLI::IsMember({"sgd", "momentum", "adam"}, CLI::ignore_case))
        ->type_name("sgd|momentum|adam")
        ->needs(train);
  }

  void AddDataParallel(CLI::App& command) {
    DataParallel& parallel = arguments_.training.parallel;
    CLI::Option* gpus = command
                            .add_option("--gpus", parallel.gpus,
                                        "Each takes the batch, and they sum their gradients")
                            ->type_name("N")
                            ->needs("--train");
    command.add_option("--gpus-per-node", parallel.gpus_per_node, "How many share a machine")
        ->type_name("N")
        ->capture_default_str()
        ->needs(gpus);
    command
        .add_option("--node-gbps", parallel.node_gigabytes_per_second,
                    "The gigabytes per second between nodes")
        ->capture_default_str()
        ->needs(gpus);
  }

  void AddQuantize(CLI::App& command) {
    QuantizeOptions& options = arguments_.quantize;
    command.add_option("-o,--output", arguments_.output, "The file to write")
        ->type_name("FILE")
        ->required();
    CLI::Option* data =
        command
            .add_option("--data", arguments_.data,
                        "An array for each input, with samples along its first axis")
            ->type_name("FILE.npz");
    command
        .add_option_function<std::string>(
            "--weights",
            [&options](const std::string& name) {
              options.weights.dtype = name == "int4" ? DType::kI4 : DType::kI8;
            },
            "By channel or by block. Without --data, only they are quantized")
        ->transform(CLI::IsMember({"int8", "int4"}, CLI::ignore_case))
        ->type_name("int8|int4");
    command.add_option("--block", options.weights.block, "How many 4-bit weights share a scale")
        ->capture_default_str();
    command.add_flag("!--float-activations", options.quantizes_activations,
                     "Quantize only the weights, and use the data to measure");
    command.add_flag("--full-range", options.uses_full_range,
                     "Use weights of up to 127, which saturate in other runtimes without VNNI");
    command
        .add_option(
            "--max-error", options.max_error,
            "The error to allow, as a share of each part's standard deviation (by default 0.1)")
        ->needs(data);
    AddChoice(command, "--target", options.target, "Standard ONNX, or a Grapnel model");
    AddPricedDevice(command);
    AddThreads(command);
    command.add_flag("--explain", arguments_.explain, "List each layer's saving and error");
    command.parse_complete_callback([&command] {
      if (command.count("--data") + command.count("--weights") == 0)
        throw CLI::RequiredError("--data FILE.npz, or --weights for the weights alone,");
    });
  }

  void AddCompare(CLI::App& command) {
    command
        .add_option("--device", arguments_.devices,
                    "Once for each; by default those in --prices, or else every built-in card")
        ->type_name("NAME")
        ->allow_extra_args(false)
        ->delimiter(',')
        ->check(CheckDevice);
    const auto& names = AllNames<Precision>();
    command
        .add_option_function<std::vector<std::string>>(
            "--precision",
            [this](const auto& chosen) {
              for (const std::string& name : chosen)
                arguments_.precisions.push_back(*EnumNamed<Precision>(name));
            },
            "Once for each; by default fp32 and fp16")
        ->allow_extra_args(false)
        ->delimiter(',')
        ->transform(
            CLI::IsMember(std::vector<std::string>(names.begin(), names.end()), CLI::ignore_case))
        ->type_name(absl::StrJoin(names, "|"));
    AddThreadsAndPasses(command);
    AddRuntimeAndBatches(command, "The batch sizes to price", "The most that a run may take");
    AddMemory(command, "The most memory that a run may use");
    command
        .add_option("--prices", arguments_.prices,
                    "Each device's cost for an hour, to name the cheapest run")
        ->type_name("FILE.csv");
  }

  void AddCost(CLI::App& command) {
    command.get_option("MODEL")->description(command.get_option("MODEL")->get_description() +
                                             ", or single ops as the rows of a .csv file");
    AddPricedDevice(command);
    AddRows(AddExecution(command));
    AddChoice(command, "--by", arguments_.by,
              "List nodes, or sum them by their op or by their layer");
    command.add_option("--depth", arguments_.depth, "Sum by scope, this many levels down")
        ->check(CLI::Range(1, 64));
    AddRuntimeAndBatches(command, "Price these batch sizes too",
                         "Find the largest batch within this");
    AddMemoryAndTrace(command, "Find the largest batch within this");
    command.add_flag("--recompute", arguments_.recomputes,
                     "Show time against memory, and compute values again to meet --max-memory");
    command.add_option("--cost-graph", arguments_.cost_graph, "Write TensorFlow's CostGraphDef")
        ->type_name("FILE");
    command.parse_complete_callback([this, &command] {
      for (const char* flag :
           {"--feed", "--dim", "--fetch", "--bind", "--batches", "--max-latency-us", "--max-memory",
            "--trips", "--trace", "--cost-graph", "--report", "--train", "--recompute", "--by",
            "--depth"}) {
        if (IsTable(arguments_.model) && command.count(flag) > 0)
          throw CLI::ValidationError(flag, "it needs a model, not a .csv file");
      }
      if (arguments_.depth > 0 && command.count("--by") == 0) arguments_.by = Grouping::kScope;
      if (arguments_.recomputes && command.count("--max-memory") > 0)
        arguments_.max_bytes = budget().bytes;
    });
  }

  void AddPlace(CLI::App& command) {
    command
        .add_option("--device", arguments_.devices,
                    "Once for each: " + DeviceNames() + ". Inputs and outputs are on the first")
        ->type_name("NAME")
        ->required()
        ->allow_extra_args(false)
        ->delimiter(',')
        ->check(CheckDevice);
    AddExecution(command);
    command
        .add_option("--link-gbps", arguments_.link.gigabytes_per_second,
                    "The link's gigabytes per second")
        ->check(CLI::Range(1e-6, 1e6).description(""))
        ->capture_default_str();
    command.add_option("--link-us", arguments_.link.latency_us, "Its latency in microseconds")
        ->transform(InUnitsOf(1))
        ->check(CLI::Range(0.0, 1e9).description(""))
        ->capture_default_str();
    AddMemoryAndTrace(command, "The most to use of each device");
  }

  void AddCalibrate(CLI::App& command) {
    CLI::Option* output =
        command
            .add_option("-o,--output", arguments_.output, "By default, where --device cpu finds it")
            ->type_name("PROFILE");
    CLI::Option* timings = command
                               .add_option("--timings", arguments_.calibration.timings,
                                           "Fit these rows, and measure nothing")
                               ->type_name("FILE.csv")
                               ->needs(output);
    command.add_option("--card", arguments_.calibration.cards, "Keep the rows of this device")
        ->type_name("NAME")
        ->needs(timings);
    command.add_option("--credit", arguments_.calibration.credit, "Whose measurements these are");
    command.add_option("--device", "What to measure; for a GPU, see docs/calibration.md")
        ->check(CLI::IsMember({"cpu", "cuda"}))
        ->type_name("cpu|cuda")
        ->each([timings](const std::string& name) {
          if (name == "cuda" && timings->count() == 0)
            throw CLI::ValidationError("a GPU's profile is fitted from --timings");
        });
    AddThreads(command)->excludes(timings);
    command.add_option("--seconds", arguments_.calibration.seconds, "About how long to take")
        ->transform(InUnitsOf(1e6))
        ->check(CLI::Range(1.0, 170.0))
        ->capture_default_str()
        ->excludes(timings);
  }

  void AddOptimize(CLI::App& command) {
    OptimizeOptions& options = arguments_.optimize;
    command
        .add_option("-o,--output", arguments_.output, "The file to write, or a SavedModel's folder")
        ->type_name("PATH")
        ->required();
    AddChoice(command, "--target", options.pipeline.target,
              "The input's format with standard ops, or a Grapnel model of fused ones");
    AddPricedDevice(command);
    AddThreadsAndPasses(command);
    command.add_flag("--explain", arguments_.explain, "List each decision and refusal");
    CLI::Option* no_verify = command.add_flag("!--no-verify", options.verify,
                                              "Do not run the result against the original");
    command
        .add_flag("--require-verify", options.require_verify,
                  "Fail unless every op was checked, at the sizes given")
        ->excludes(no_verify);
    command
        .add_option("--tolerance", options.tolerance,
                    "The difference to allow, as a share of each element's magnitude")
        ->check(CLI::NonNegativeNumber)
        ->capture_default_str();
    command.add_flag("--fix-shapes", options.fix_shapes,
                     "Pin the sizes that --feed and --dim give");
    command.add_option("--opset", options.opset, "Raise an ONNX model to this opset")
        ->type_name("N");
    // No standard format can hold a step or a schedule.
    command.parse_complete_callback([this, &command, &options] {
      if (command.count("--target") == 0 && (arguments_.trains || arguments_.max_bytes))
        options.pipeline.target = Target::kCpu;
    });
    command.add_flag_callback("--list-passes", ListPasses, "List the passes and exit")
        ->trigger_on_parse();
  }

  static void ListPasses() {
    for (const Pass& pass : OptionalPasses())
      std::cout << std::left << std::setw(17) << pass.name << pass.description << "\n";
    throw CLI::Success();
  }

  CLI::App app_;
  Arguments arguments_;
  Command command_ = nullptr;
};

}  // namespace
}  // namespace grapnel::cli

int main(int argc, char** argv) {
  // Protobuf logs what our own errors already say.
  absl::SetMinLogLevel(absl::LogSeverityAtLeast::kFatal);
  // Merging glibc's bins of small blocks takes a tenth of the time on large graphs.
  mallopt(M_MXFAST, 0);
  // Past a file size limit, a write should fail and be cleaned up.
  std::signal(SIGXFSZ, SIG_IGN);
  try {
    return grapnel::cli::CommandLine().Main(argc, argv);
  } catch (const std::bad_alloc&) {
    std::cerr << "error: out of memory\n";
  } catch (const std::exception& error) {
    std::cerr << "error: " << error.what() << "\n";
  }
  return grapnel::cli::kBadInput;
}
