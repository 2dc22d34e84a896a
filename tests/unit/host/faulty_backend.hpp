// Fixtures for tests that drive the plugin in tests/plugins/faulty.cpp through its control folder.
#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <functional>
#include <list>
#include <mutex>
#include <thread>

#include "sandbox/pool_set.hpp"

namespace sandhost::detail {

// Returns true as soon as `condition` does, or false if that takes over half a minute.
inline bool comes_true(const std::function<bool()>& condition) {
  const auto deadline = Clock::now() + 30s;
  while (!condition()) {
    if (Clock::now() > deadline) return false;
    std::this_thread::sleep_for(1ms);
  }
  return true;
}

// Gives a test a control folder, and the options of a host whose backend `a` uses it.
class FaultyBackendTest : public ::testing::Test {
 protected:
  FaultyBackendTest() {
    std::string name = std::filesystem::temp_directory_path() / "sandhost-control-XXXXXX";
    if (!::mkdtemp(name.data())) throw std::runtime_error("cannot make a control folder");
    folder_ = name;
  }
  // Removing the folder also releases any call that is still stalled.
  ~FaultyBackendTest() override {
    std::error_code ignored;
    std::filesystem::remove_all(folder_, ignored);
  }

  // `script` is the plugin's option, and `more` is YAML for further top-level keys.
  HostOptions options(const std::string& script = "ok", const std::string& more = {}) {
    const auto build = std::filesystem::read_symlink("/proc/self/exe").parent_path().parent_path();
    return {
        .config_file = "/dev/null",
        .config =
            "plugin_paths: ['" + (build / "lib/test-plugins").string() +
            "']\ndefault_backend: a\nbackends: {a: {plugin: faulty, pool: 2, options: {script: " +
            script + ", control: '" + folder_.string() + "'}}}\n" + more,
        .warm = false,
        .log = [this](LogLevel /*level*/, std::string_view message) {
          const std::scoped_lock lock(log_mutex_);
          log_.append(message) += '\n';
        }};
  }

  void put_file(const std::string& name, const std::string& content = {}) const {
    std::ofstream(folder_ / name) << content;
  }
  void remove_file(const std::string& name) const { std::filesystem::remove(folder_ / name); }

  // Returns how many times the plugin has entered the call `name`.
  int calls_to(const std::string& name) const {
    std::ifstream calls(folder_ / "calls");
    int count = 0;
    for (std::string line; std::getline(calls, line);) count += line == name ? 1 : 0;
    return count;
  }

  std::string logged() {
    const std::scoped_lock lock(log_mutex_);
    return log_;
  }

 private:
  std::filesystem::path folder_;
  std::mutex log_mutex_;
  std::string log_;
};

// Runs one backend's factory on a loop whose clock moves only when the test moves it. The plugin's
// calls still run on real threads.
class FakeClockTest : public FaultyBackendTest {
 protected:
  // A request for a sandbox that the test has started.
  struct PendingSandbox {
    explicit PendingSandbox(Loop& loop) : scope(loop) {}
    BackgroundScope scope;
    bool is_over = false;
    SandboxPtr sandbox;
    std::string error;
  };

  void start_backend(const std::string& script = "ok", const std::string& more = {}) {
    const HostOptions chosen = options(script, more);
    config_ = std::make_shared<const Config>(Config::load(chosen));
    runtime_.emplace(chosen.log, LogLevel::debug, "", config_->buffer_budget, Loop::Mode::manual);
    factory_ = std::make_shared<SandboxFactory>(
        std::make_shared<AsyncPlugin>(*runtime_, config_, config_->backend("a")));
  }

  void TearDown() override {
    requests_.clear();
    factory_.reset();
    if (!runtime_) return;
    EXPECT_TRUE(run_until([&] { return !runtime_->has_tasks(); }));
  }

  // Runs the loop, without moving its clock, until `condition` holds.
  bool run_until(const std::function<bool()>& condition) {
    return comes_true([&] {
      runtime_->loop.run_ready();
      return condition();
    });
  }
  void advance(Clock::duration length) { runtime_->loop.advance(length); }

  // Prepares the factory and then awaits `get`, in the background.
  PendingSandbox& request(std::function<Task<SandboxPtr>(CancelScope&)> get) {
    PendingSandbox& pending = requests_.emplace_back(runtime_->loop);
    runtime_->spawn(fulfil(pending, std::move(get)));
    return pending;
  }
  PendingSandbox& finished(PendingSandbox& pending) {
    EXPECT_TRUE(run_until([&] { return pending.is_over; }));
    return pending;
  }

  std::shared_ptr<const Config> config_;
  std::optional<Runtime> runtime_;
  std::shared_ptr<SandboxFactory> factory_;
  std::list<PendingSandbox> requests_;

 private:
  Task<> fulfil(PendingSandbox& pending, std::function<Task<SandboxPtr>(CancelScope&)> get) {
    try {
      co_await factory_->prepare(pending.scope);
      pending.sandbox = co_await get(pending.scope);
    } catch (const Error& error) {
      pending.error = error.what();
    }
    pending.is_over = true;
  }
};

}  // namespace sandhost::detail
