// The ServerClient, which gives each operation a thread, and the module's entry point.
#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <exception>
#include <functional>
#include <list>
#include <memory>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

#include "client/remote_action.hpp"
#include "client/server_client.hpp"
#include "grpc/messages.hpp"
#include "posix/strings.hpp"

namespace sandhost::client {
namespace {

constexpr std::chrono::seconds kConnectTimeout{20};
// Trying a backend may mean pulling its image.
constexpr std::chrono::minutes kDiagnoseTimeout{10};
constexpr std::chrono::seconds kCloseTimeout{30};

using Stub = v1::Sandhost::Stub;

class RemoteHost final : public ServerClient {
 public:
  explicit RemoteHost(const ServerOptions& options)
      : log_(options.log), link_{Replicas(options), options.backend} {}
  ~RemoteHost() override { close(); }

  Operation connect() override {
    return launch({}, [this](ClientJob& job) {
      return [this, &job] {
        Result result = ask(job, &Stub::AsyncDescribeServer, v1::DescribeServerRequest(),
                            description_, kConnectTimeout);
        link_.max_message = description_.max_message();
        if (result.ok()) check_backend();
        return result;
      };
    });
  }

  bool ends_idle_sessions() const override { return description_.ends_idle_sessions(); }

  Operation start(Action action, Streaming streaming) override {
    return launch(streaming, [&](ClientJob& job) {
      return [remote = std::make_shared<RemoteAction>(link_, job, std::move(action))] {
        return remote->perform();
      };
    });
  }

  BackendReport diagnose(const std::string& backend) override {
    v1::ListBackendsRequest request;
    request.set_backend(backend);
    v1::ListBackendsResponse response;
    const auto list = [&](ClientJob& job) {
      return
          [&] { return ask(job, &Stub::AsyncListBackends, request, response, kDiagnoseTimeout); };
    };
    require_ok(launch({}, list).wait());
    for (v1::Backend& each : *response.mutable_backends()) {
      if (!backend.empty() || each.is_default()) return server::take_report(each);
    }
    return {.name = backend, .problem = "the server did not describe it"};
  }

  // An opening that is cancelled may still succeed, so the sessions are listed only after that.
  void close() override {
    std::call_once(closing_, [this] {
      stop_jobs();
      std::vector<Operation> closings;
      for (CloseSession& each : link_.sessions.closings()) {
        closings.push_back(start(std::move(each), {}));
      }
      {
        const std::scoped_lock lock(mutex_);
        is_closed_ = true;
      }
      stop_jobs();
      for (Operation& each : closings) {
        const Result& result = each.wait();
        if (error_code_of(result) == ErrorCode::save_failed) log_(result.error->message);
      }
    });
  }

 private:
  struct Worker {
    explicit Worker(Streaming streaming) : job(streaming) {}

    ClientJob job;
    bool is_done = false;
    std::jthread thread;
  };
  using Work = std::function<Result()>;

  // Calls `prepare` on this thread, and then runs the work that it returns on a new one.
  Operation launch(Streaming streaming, const std::function<Work(ClientJob&)>& prepare) {
    const std::scoped_lock lock(mutex_);
    workers_.remove_if([](const Worker& each) { return each.is_done; });
    Worker& worker = workers_.emplace_back(streaming);
    Operation operation = worker.job.source.operation();
    try {
      if (is_closed_) throw Error(ErrorCode::host_closed, "the host is closed");
      worker.thread = std::jthread(&RemoteHost::run, this, std::ref(worker), prepare(worker.job));
    } catch (const std::exception& error) {
      worker.job.source.finish(failed_result(
          {is_closed_ ? ErrorCode::host_closed : ErrorCode::unavailable, error.what()}));
      workers_.pop_back();
    }
    return operation;
  }

  void run(Worker& worker, Work work) {
    Result result;
    try {
      result = std::exchange(work, nullptr)();
    } catch (const Error& error) {
      result = failed_result(error);
    } catch (const std::exception& error) {
      result = failed_result({ErrorCode::host_error, error.what()});
    }
    worker.job.source.finish(std::move(result));
    const std::scoped_lock lock(mutex_);
    worker.is_done = true;
    worker_ended_.notify_all();
  }

  // Cancels every job, and waits until each has ended. Those that clean up are given time for it.
  void stop_jobs() {
    std::unique_lock lock(mutex_);
    const auto have_ended = [this] { return std::ranges::all_of(workers_, &Worker::is_done); };
    for (Worker& each : workers_) each.job.source.cancel();
    if (worker_ended_.wait_for(lock, kCloseTimeout, have_ended)) return;
    for (Worker& each : workers_) each.job.abandon();
    worker_ended_.wait(lock, have_ended);
  }

  // Makes a unary call that changes nothing, and so may be tried at every replica.
  template <class Request, class Response>
  Result ask(ClientJob& job, auto method, const Request& request, Response& response,
             std::chrono::seconds timeout) {
    const auto call = [&](const ReplicaChannel& channel) -> CallOutcome {
      grpc::ClientContext context;
      channel.authorize(context);
      context.set_deadline(std::chrono::system_clock::now() + timeout);
      grpc::Status status;
      CallStep step;
      const auto reader = std::invoke(method, *channel.stub, &context, request, job.queue.get());
      for (reader->Finish(&response, &status, step.begin()); step.is_pending; job.queue.wait()) {
        if (job.source.is_cancelled()) context.TryCancel();
      }
      if (job.source.is_cancelled()) return {cancelled_result()};
      return {status.ok() ? Result() : channel.explain(status, context, false)};
    };
    return link_.replicas.send("", call).result;
  }

  void check_backend() const {
    const Strings allowed(description_.backends().begin(), description_.backends().end());
    if (link_.backend.empty() || std::ranges::count(allowed, link_.backend) > 0) return;
    throw Error(ErrorCode::forbidden, "the server gives this client no backend '" + link_.backend +
                                          "'; choose from " + join(allowed, ", "));
  }

  const std::function<void(std::string_view)> log_;
  ServerLink link_;
  v1::DescribeServerResponse description_;

  std::once_flag closing_;
  std::mutex mutex_;
  std::condition_variable worker_ended_;
  bool is_closed_ = false;
  std::list<Worker> workers_;
};

}  // namespace
}  // namespace sandhost::client

void sandhost_make_client(const sandhost::client::ServerOptions& options,
                          std::shared_ptr<sandhost::client::ServerClient>& client) {
  client = std::make_shared<sandhost::client::RemoteHost>(options);
}
