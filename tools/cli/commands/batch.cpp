// `sandhost batch`.
#include <sandhost/host.hpp>
#include <sandhost/text.hpp>

#include <algorithm>
#include <deque>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "commands/commands.hpp"
#include "console.hpp"
#include "exit_status.hpp"
#include "files.hpp"
#include "line_reader.hpp"
#include "progress_bar.hpp"
#include "server_connection.hpp"
#include "signals.hpp"

namespace sandhost::cli {
namespace {

// Results are printed in order, so these bound how many may wait behind a slow request.
constexpr size_t kMaxHeldLines = 4096;
constexpr size_t kMaxHeldBytes = size_t{64} << 20;

// Returns whether a server's going away would explain the result.
bool is_unanswered(const Result& result) {
  const ErrorCode code = result.error ? result.error->code : ErrorCode::other;
  return result.status == Status::lost || code == ErrorCode::unreachable ||
         code == ErrorCode::draining || code == ErrorCode::session_lost;
}

// Runs up to `jobs` requests at once, and prints their results in the order of the input.
class BatchRunner {
 public:
  BatchRunner(const Host& host, int input, size_t input_bytes, size_t jobs)
      : host_(host), input_(input), reader_(input), bar_(input_bytes), jobs_(jobs) {}

  void run() {
    for (;;) {
      const bool wants_input = start_lines();
      if (print_finished() && !stop_signal()) continue;
      if (lines_.empty() && !wants_input) return;
      std::vector<pollfd> fds{{wants_input ? input_ : -1, POLLIN, 0}};
      for (const RunningRequest& each : running_) {
        fds.push_back({each.operation.event_fd(Operation::Event::finished), POLLIN, 0});
      }
      poll_or_signal(fds);
      if (fds[0].revents) reader_.fill();
      collect_results();
    }
  }

  // Names the first line that was lost or found no server, and why. It is empty if there is none.
  const std::string& first_unanswered() const { return first_unanswered_; }

 private:
  struct BatchLine {
    size_t number;
    size_t bytes_so_far;
    // The result, which is empty until the request has finished.
    std::string json;
    bool ok = false;
  };
  struct RunningRequest {
    Operation operation;
    BatchLine* line;
  };

  // Starts as many requests as there is room for. Returns true if it needs more input for that.
  bool start_lines() {
    while (!stop_signal() && running_.size() < jobs_ && lines_.size() < kMaxHeldLines &&
           held_bytes_ < kMaxHeldBytes) {
      const auto next = reader_.next();
      if (!next) return !reader_.at_end();
      BatchLine& line = lines_.emplace_back(BatchLine{next->number, reader_.bytes_consumed()});
      try {
        if (next->too_long) throw Error(ErrorCode::bad_request, "it is longer than 256MiB");
        Request request = parse_request(next->text);
        request.opens_session = !request.session.empty();
        running_.push_back({host_.start(std::move(request)), &line});
      } catch (const Error& error) {
        record(line, {.id = find_request_id(next->text),
                      .status = Status::rejected,
                      .error = error.failure()});
      }
    }
    return false;
  }

  void record(BatchLine& line, Result result) {
    if (result.status == Status::rejected && result.error) {
      result.error->message.insert(0, "line " + std::to_string(line.number) + ": ");
    }
    if (first_unanswered_.empty() && result.error && is_unanswered(result)) {
      first_unanswered_ = "line " + std::to_string(line.number) + ": " + result.error->message;
    }
    line.ok = result.ok();
    line.json = to_json(result) + "\n";
    held_bytes_ += line.json.size();
  }

  void collect_results() {
    std::erase_if(running_, [&](RunningRequest& each) {
      if (!each.operation.wait_for(Operation::Event::finished, Duration(0))) return false;
      record(*each.line, std::move(each.operation).wait());
      return true;
    });
  }

  // Returns whether it printed anything, and so may have made room for more requests.
  bool print_finished() {
    const size_t before = lines_.size();
    for (; !lines_.empty() && !lines_.front().json.empty(); lines_.pop_front()) {
      const BatchLine& line = lines_.front();
      bar_.erase();
      write_stdout(line.json);
      bar_.count(line.ok, line.bytes_so_far);
      held_bytes_ -= line.json.size();
    }
    for (RunningRequest& each : running_) {
      if (stop_signal()) each.operation.cancel();
    }
    return lines_.size() < before;
  }

  const Host& host_;
  int input_;
  LineReader reader_;
  ProgressBar bar_;
  size_t jobs_;
  std::deque<BatchLine> lines_;
  std::vector<RunningRequest> running_;
  size_t held_bytes_ = 0;
  std::string first_unanswered_;
};

}  // namespace

int batch(const CliArguments& arguments) {
  const InputFile input = open_input(arguments.file);
  catch_signals();
  const Host host(host_or_server_options(arguments, true));
  const unsigned jobs =
      arguments.jobs ? arguments.jobs : std::clamp(std::thread::hardware_concurrency(), 2U, 16U);
  std::string unanswered;
  {
    // The runner's progress bar ends its line before any message is printed.
    BatchRunner runner(host, input.fd.get(), input.size, jobs);
    runner.run();
    unanswered = runner.first_unanswered();
  }
  if (stop_signal() || arguments.server.addresses.empty() || unanswered.empty()) {
    return signal_exit_status();
  }
  print_message("the server did not answer every line; " + unanswered);
  return kExitFailure;
}

}  // namespace sandhost::cli
