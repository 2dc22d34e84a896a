// Fuzzes the frames from a guest. Whatever they are, the job's result must keep to its limits.
#include <sys/socket.h>

#include <filesystem>
#include <future>

#include "fuzzing.hpp"
#include "job/collector.hpp"

namespace sandhost::detail {
namespace {

constexpr uint64_t kOutputLimit = 64;

// One job, whose guest sends `frames` and then closes its stream.
class FuzzedJob {
 public:
  FuzzedJob(Loop& loop, Collector::Options options, std::string_view frames)
      : operation_(&loop, {}),
        collector_(options, operation_, result_),
        waker_(loop),
        link_(loop, connect(), {.lease_ms = 3600000}, GuestLink::Direction::duplex),
        channel_(link_, waker_, options.job, {},
                 [this](const auto& frame) { channel_.acknowledge(collector_.take(frame)); }) {
    protocol::Buffer said;
    said.append(protocol::kGreeting);
    said.append_frame(0, Type::hello, protocol::encode(protocol::Hello()));
    said.append(frames);
    check_invariant(
        ::send(guest_.get(), said.bytes().data(), said.size(), 0) == std::ssize(said.bytes()),
        "the input fits a socket");
    ::shutdown(guest_.get(), SHUT_WR);
  }

  GuestLink& link() { return link_; }

  void check(bool is_capped) {
    collector_.finish();
    check_invariant(!is_capped || result_.out.size() + result_.err.size() < 4 * kOutputLimit,
                    "output is capped");
    for (const File& file : result_.files) {
      const std::filesystem::path path = std::filesystem::path("/top") / file.path;
      check_invariant(path.lexically_normal().string().starts_with("/top/"),
                      "a file stays in its folder");
    }
  }

 private:
  Fd connect() {
    std::array<int, 2> ends{};
    check_invariant(::socketpair(AF_UNIX, SOCK_STREAM, 0, ends.data()) == 0, "there are sockets");
    guest_.reset(ends[0]);
    return Fd(ends[1]);
  }

  Fd guest_;
  Result result_;
  OperationState operation_;
  Collector collector_;
  Waker waker_;
  GuestLink link_;
  Channel channel_;
};

}  // namespace

// The first byte picks the kind of job.
void try_input(std::string_view input) {
  if (input.empty()) return;
  static Loop loop;
  constexpr std::array kJobs{Type::run, Type::list_files, Type::read_file, Type::command};
  const Collector::Options options{kJobs.at(input[0] & 3), input[0] & 4 ? kOutputLimit : 0,
                                   (input[0] & 8) != 0};
  std::optional<FuzzedJob> job;
  const auto ended = std::make_shared<std::promise<void>>();
  const Callback finish = [&job, &options, ended] {
    job->check(options.output_limit > 0);
    job.reset();
    ended->set_value();
  };
  loop.post([&] {
    job.emplace(loop, options, input.substr(1)).link().on_change = [&] {
      if (!job->link().is_open()) loop.post(finish);
    };
  });
  ended->get_future().wait();
}

}  // namespace sandhost::detail
