// Tests how much time a guest's reports can gain for its job.
#include "job/cpu_account.hpp"

#include <gtest/gtest.h>

#include <chrono>
#include <optional>
#include <thread>
#include <vector>

namespace sandhost::detail {
namespace {

using namespace std::chrono_literals;

GuestJob job_with(Duration timeout, uint32_t millicpus) {
  return {.type = protocol::Type::run, .timeout = timeout, .cpu = {.millicpus = millicpus}};
}

TEST(CpuAccount, ALyingGuestGainsABoundedTime) {
  const auto began = Clock::now();
  CpuAccount account(job_with(1ms, 1000), nullptr, {});
  std::this_thread::sleep_for(100ms);
  account.take({.is_busy = true, .waited_ms = UINT64_MAX});
  EXPECT_GE(account.waited(), 100ms);
  EXPECT_LE(account.waited(), Clock::now() - began);
  EXPECT_EQ(account.deadline(began), began + 63ms);
}

TEST(CpuAccount, ABusyJobIsNotStoppedWhileItsReportIsOverdue) {
  CpuAccount account(job_with(1s, 1000), nullptr, {});
  const auto due = Clock::now() + 10s;
  EXPECT_EQ(account.deadline(due), due);
  account.take({.is_busy = true});
  EXPECT_GT(account.deadline(due), due + 4s);
  const auto past = Clock::now() - 1s;
  EXPECT_EQ(account.deadline(past), past);
  account.take({.is_busy = false});
  EXPECT_EQ(account.deadline(due), due);
}

TEST(CpuAccount, AJobWantsAllItsThreadsButCannotStarveItself) {
  CpuQueue queue(2);
  CpuAccount first(job_with(1s, 8000), &queue, {});
  CpuAccount second(job_with(1s, 2000), &queue, {});
  first.take({.is_busy = true, .millicpus = 8000});
  EXPECT_EQ(queue.shortfall(), 0);
  second.take({.is_busy = true, .millicpus = 2000});
  EXPECT_DOUBLE_EQ(queue.shortfall(), 0.5);
}

TEST(CpuAccount, AStartCountsAsOneBusyJobWhileTheMachineIsBusy) {
  CpuQueue queue(1);
  CpuAccount job(job_with(1s, 1000), &queue, {});
  job.take({.is_busy = true});
  std::vector<std::jthread> spinners;
  while (spinners.size() < 3) {
    spinners.emplace_back([](const std::stop_token& stop) {
      while (!stop.stop_requested()) std::this_thread::yield();
    });
  }
  std::optional<CpuQueue::Start> start(std::in_place, queue);
  // A new thread can be asleep for a moment, as in a page fault.
  double most = 0;
  for (int tries = 0; tries < 100; ++tries) {
    most = std::max(most, queue.shortfall());
    std::this_thread::sleep_for(1ms);
  }
  EXPECT_DOUBLE_EQ(most, 0.5);
  start.reset();
  EXPECT_EQ(queue.shortfall(), 0);
}

TEST(CpuAccount, BusyJobsCountUntilTheyIdleOrEnd) {
  CpuQueue queue(1);
  CpuAccount blind(job_with(1s, 2000), &queue, {});
  std::optional<CpuAccount> other(std::in_place, job_with(1s, 250), &queue,
                                  FairSemaphore::Permit());
  blind.take({.is_busy = true});
  EXPECT_EQ(queue.shortfall(), 0);
  other->take({.is_busy = true});
  EXPECT_DOUBLE_EQ(queue.shortfall(), 0.2);

  std::this_thread::sleep_for(50ms);
  blind.take({.is_busy = true});
  EXPECT_GE(blind.waited(), 9ms);
  other->take({.is_busy = false});
  EXPECT_EQ(queue.shortfall(), 0);
  other->take({.is_busy = true});
  other.reset();
  EXPECT_EQ(queue.shortfall(), 0);
}

}  // namespace
}  // namespace sandhost::detail
