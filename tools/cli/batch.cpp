// sandhost batch
#include <fcntl.h>
#include <sys/stat.h>

#include <sandhost/fd.hpp>

#include <algorithm>
#include <deque>
#include <thread>

#include "commands.hpp"
#include "console.hpp"
#include "line_reader.hpp"

namespace sandhost::cli {
namespace {

using Clock = std::chrono::steady_clock;

// How far finished lines may run ahead of a slow one that must be printed first.
constexpr size_t kMaxHeldLines = 4096;
constexpr size_t kMaxHeldBytes = size_t{64} << 20;

class ProgressBar {
 public:
  explicit ProgressBar(size_t total_bytes) : total_bytes_(total_bytes) {}
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;
  ~ProgressBar() {
    draw();
    if (is_wanted_) write_all(STDERR_FILENO, "\n");
  }

  void count(bool ok, size_t bytes_so_far) {
    ++(ok ? ok_ : not_ok_);
    bytes_ = bytes_so_far;
    if (shares_screen_ || Clock::now() - drawn_at_ > std::chrono::milliseconds(100)) draw();
  }
  void make_way() const {
    if (shares_screen_) write_all(STDERR_FILENO, "\r\033[K");
  }

 private:
  void draw() {
    if (!is_wanted_) return;
    constexpr size_t kWidth = 30;
    std::string line = "\r\033[K";
    if (total_bytes_ > 0) {
      const size_t percent = std::min<size_t>(100, 100 * bytes_ / total_bytes_);
      const size_t filled = percent * kWidth / 100;
      line += "[" + std::string(filled, '#') + std::string(kWidth - filled, '.') + "] " +
              std::to_string(percent) + "%  ";
    }
    write_all(STDERR_FILENO,
              line + std::to_string(ok_) + " ok, " + std::to_string(not_ok_) + " not ok");
    drawn_at_ = Clock::now();
  }

  bool is_wanted_ = ::isatty(STDERR_FILENO);
  bool shares_screen_ = is_wanted_ && ::isatty(STDOUT_FILENO);
  size_t total_bytes_;
  size_t bytes_ = 0;
  size_t ok_ = 0;
  size_t not_ok_ = 0;
  Clock::time_point drawn_at_;
};

class Batch {
 public:
  Batch(const Host& host, int input, size_t input_bytes, size_t jobs)
      : host_(host), input_(input), reader_(input), bar_(input_bytes), jobs_(jobs) {}

  void run() {
    for (;;) {
      const bool wants_input = start_lines();
      if (print_finished() && !stop_signal()) continue;
      if (lines_.empty() && !wants_input) return;
      std::vector<pollfd> fds{{wants_input ? input_ : -1, POLLIN, 0}};
      for (const Running& each : running_) {
        fds.push_back({each.operation.event_fd(Operation::Event::finished), POLLIN, 0});
      }
      wait_for(fds);
      if (fds[0].revents) reader_.fill();
      collect_results();
    }
  }

 private:
  struct Line {
    size_t number;
    size_t bytes_so_far;
    std::string json;
    bool ok = false;
  };
  struct Running {
    Operation operation;
    Line* line;
  };

  // Returns whether there is room for more than has been read.
  bool start_lines() {
    while (!stop_signal() && running_.size() < jobs_ && lines_.size() < kMaxHeldLines &&
           held_bytes_ < kMaxHeldBytes) {
      const auto next = reader_.next();
      if (!next) return !reader_.at_end();
      Line& line = lines_.emplace_back(Line{next->number, reader_.bytes_taken()});
      try {
        if (next->too_long) throw Error("BadRequest", "it is longer than 256MiB");
        Request request = parse_request(next->text);
        request.opens_session = !request.session.empty();
        running_.push_back({host_.start(std::move(request)), &line});
      } catch (const Error& error) {
        record(line, {.id = find_request_id(next->text),
                      .status = Status::rejected,
                      .error = {{error.name(), error.what()}}});
      }
    }
    return false;
  }

  void record(Line& line, Result result) {
    if (result.status == Status::rejected && result.error) {
      result.error->message.insert(0, "line " + std::to_string(line.number) + ": ");
    }
    line.ok = result.ok();
    line.json = to_json(result) + "\n";
    held_bytes_ += line.json.size();
  }

  void collect_results() {
    std::erase_if(running_, [&](Running& each) {
      if (!each.operation.wait_for(Operation::Event::finished, Duration(0))) return false;
      record(*each.line, std::move(each.operation).wait());
      return true;
    });
  }

  bool print_finished() {
    const size_t before = lines_.size();
    for (; !lines_.empty() && !lines_.front().json.empty(); lines_.pop_front()) {
      const Line& line = lines_.front();
      bar_.make_way();
      write_all(STDOUT_FILENO, line.json);
      bar_.count(line.ok, line.bytes_so_far);
      held_bytes_ -= line.json.size();
    }
    for (Running& each : running_) {
      if (stop_signal()) each.operation.cancel();
    }
    return lines_.size() < before;
  }

  const Host& host_;
  int input_;
  LineReader reader_;
  ProgressBar bar_;
  size_t jobs_;
  std::deque<Line> lines_;
  std::vector<Running> running_;
  size_t held_bytes_ = 0;
};

}  // namespace

int batch(const Arguments& arguments) {
  const plugin::Fd input(arguments.file == "-"
                             ? ::dup(STDIN_FILENO)
                             : ::open(arguments.file.c_str(), O_RDONLY | O_CLOEXEC));
  struct stat status{};
  if (!input || ::fstat(input.get(), &status) < 0) fail_on("read " + arguments.file);
  catch_signals();
  const Host host(host_options(arguments, true));
  const unsigned jobs =
      arguments.jobs ? arguments.jobs : std::clamp(std::thread::hardware_concurrency(), 2U, 16U);
  Batch(host, input.get(), static_cast<size_t>(status.st_size), jobs).run();
  return stop_signal() ? 128 + stop_signal() : 0;
}

}  // namespace sandhost::cli
