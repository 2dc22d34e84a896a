// Tests that a refusal which is foreseen is one that the queue would have made.
#include "admission/fair_semaphore.hpp"

#include <gtest/gtest.h>

#include <iterator>
#include <list>
#include <random>
#include <string>

namespace sandhost::detail {
namespace {

TEST(FairSemaphore, ForeseesOnlyTheDisplacementsThatFollow) {
  Loop loop(Loop::Mode::manual);
  Waker waker(loop);
  size_t foreseen = 0;
  size_t displaced = 0;
  for (unsigned seed = 0; seed < 50; ++seed) {
    std::mt19937 random(seed);
    FairSemaphore semaphore(1 + (random() % 4), random() % 5);
    std::list<FairSemaphore::Ticket> tickets;
    for (int step = 0; step < 200; ++step) {
      if (!tickets.empty() && random() % 3 == 0) {
        tickets.erase(std::next(tickets.begin(), static_cast<long>(random() % tickets.size())));
      }
      const FairSemaphore::Demand demand{std::to_string(random() % 3), 1,
                                         random() % 20 == 0 ? 3U : 2U, seed % 2 == 0};
      const auto why = semaphore.would_displace(demand);
      FairSemaphore::Ticket& ticket = tickets.emplace_back(semaphore, demand);
      if (ticket.state() == FairSemaphore::Ticket::State::waiting) ticket.start_waiting(waker);
      const bool is_displaced = ticket.state() == FairSemaphore::Ticket::State::displaced;
      if (why) {
        ASSERT_TRUE(is_displaced) << seed;
        ASSERT_EQ(why->is_at_quota, ticket.is_at_quota()) << seed;
        ++foreseen;
      }
      if (is_displaced) {
        ++displaced;
        tickets.pop_back();
      }
    }
  }
  EXPECT_GT(foreseen, displaced / 2);
}

}  // namespace
}  // namespace sandhost::detail
