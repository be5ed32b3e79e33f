// Simulates some runs again and again, with whatever constants serving_fit.py tries:
//
//   serving_simulator ENGINES.txt RUNS.txt
//
// The first file is what serving_prices wrote. A line of the second has an engine's number, a
// server's, the input and output tokens, the batch and the concurrency.
//
// Each line of the input starts with a digit for each run: 0 skips it, 1 takes the server's
// defaults, and 2 turns off mixed steps. Each server's constants follow in the order of Overheads.
// Without those it takes the built-in ones. It is answered by a line that has, for each chosen run,
// the mean time to the first token and for each token, and the whole run's time. They are 0 if the
// model does not fit.

#include <fstream>
#include <iostream>
#include <sstream>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "benchmarks/llm/serving_engines.h"
#include "serving/schedule/answer.h"

namespace grapnel::serving {
namespace {

struct Run {
  Engine engine;
  Workload workload;
};

std::vector<Run> ReadRuns(std::ifstream engines_file, std::ifstream runs_file) {
  std::vector<Engine> engines;
  while (engines_file >> std::ws && !engines_file.eof())
    engines.push_back(ReadEngine(engines_file));
  std::vector<Run> runs;
  int64_t engine = 0, server = 0, input = 0, output = 0, batch = 0, concurrency = 0;
  while (runs_file >> engine >> server >> input >> output >> batch >> concurrency) {
    runs.push_back({engines.at(engine), {{{input, output}}, batch, concurrency}});
    runs.back().engine.options.server = static_cast<Server>(server);
  }
  return runs;
}

ServerFit ReadFit(std::istream& numbers) {
  ServerFit fit;
  for (Overheads& server : fit.batch) {
    for (double& factor : server.factors.values) numbers >> factor;
    numbers >> server.step_us >> server.sequence_us >> server.launch_us >> server.loop_us >>
        server.loop_sequence_us >> server.request_us >> server.prompt_us >> server.stream_us >>
        server.backlog >> server.lag >> server.runtime_bytes;
  }
  fit.online = fit.batch;
  return numbers ? fit : ServerFit::BuiltIn();
}

std::string AnswerLine(const std::vector<Run>& runs, const std::string& line) {
  std::istringstream words(line);
  std::string chosen, times;
  words >> chosen;
  const ServerFit fit = ReadFit(words);
  for (size_t i = 0; i < runs.size(); ++i) {
    if (chosen.at(i) == '0') continue;
    Engine engine = runs[i].engine;
    if (chosen[i] == '2') engine.options.mixes = false;
    const Answer answer = Simulate(engine, nullptr, runs[i].workload, fit);
    absl::StrAppend(&times, answer.first_token_us.mean, " ", answer.per_token_us.mean, " ",
                    answer.duration_us, " ");
  }
  return times;
}

}  // namespace
}  // namespace grapnel::serving

int main(int argc, char** argv) {  // NOLINT(bugprone-exception-escape)
  if (argc != 3) {
    std::cerr << "error: give ENGINES.txt RUNS.txt\n";
    return 1;
  }
  const auto runs = grapnel::serving::ReadRuns(std::ifstream(argv[1]), std::ifstream(argv[2]));
  for (std::string line; std::getline(std::cin, line);)
    std::cout << grapnel::serving::AnswerLine(runs, line) << '\n' << std::flush;
}
