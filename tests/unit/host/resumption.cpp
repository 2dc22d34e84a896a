// Tests the queue from which a resumed stream sends again.
#include "protocol/resumption.hpp"

#include <gtest/gtest.h>

#include <deque>
#include <random>
#include <string>

namespace sandhost::protocol {
namespace {

// The wire loses all that it holds at each cut, and receipts arrive late, even after a cut.
TEST(SendQueue, EveryByteArrivesOnceWhereverTheStreamIsCut) {
  for (unsigned seed = 0; seed < 50; ++seed) {
    std::mt19937 random(seed);
    SendQueue queue(true);
    std::string written;
    std::string wire;
    std::string arrived;
    std::deque<uint64_t> receipts;
    for (int step = 0; step < 1000; ++step) {
      const size_t size = random() % 100;
      const auto choice = random() % 7;
      if (choice == 0) {
        std::string bytes(size, '\0');
        for (char& each : bytes) each = static_cast<char>(random());
        const size_t at_once = queue.unsent().empty() ? random() % (size + 1) : 0;
        written += bytes;
        wire += bytes.substr(0, at_once);
        queue.append(bytes, at_once);
      } else if (choice == 1) {
        const std::string_view piece = queue.unsent().substr(0, size);
        wire += piece;
        queue.mark_sent(piece.size());
      } else if (choice == 2) {
        arrived += wire.substr(0, size);
        wire.erase(0, size);
      } else if (choice == 3) {
        receipts.push_back(arrived.size());
      } else if (choice == 4 && !receipts.empty()) {
        queue.confirm(receipts.front());
        receipts.pop_front();
      } else if (choice == 5) {
        queue.trim(64);
      } else if (size < 20) {
        wire.clear();
        ASSERT_TRUE(queue.rewind_to(arrived.size())) << seed;
      }
    }
    ASSERT_TRUE(arrived + wire + std::string(queue.unsent()) == written) << seed;
  }
}

TEST(SendQueue, RefusesACountThatCannotBeTrue) {
  SendQueue queue(true);
  queue.append("abcdef", 4);
  EXPECT_FALSE(queue.rewind_to(5));
  EXPECT_FALSE(queue.rewind_to(UINT64_MAX));
  EXPECT_TRUE(queue.confirm(2));
  EXPECT_FALSE(queue.rewind_to(1));
  EXPECT_EQ(queue.unsent(), "ef");
  EXPECT_TRUE(queue.rewind_to(3));
  EXPECT_EQ(queue.unsent(), "def");
}

TEST(SendQueue, KeepsNothingForAStreamThatCannotBeResumed) {
  SendQueue queue(true);
  queue.append("abcdef", 4);
  queue.stop_keeping();
  EXPECT_EQ(queue.buffer().bytes(), "ef");
  queue.mark_sent(2);
  queue.append("ghi", 2);
  EXPECT_EQ(queue.buffer().bytes(), "i");
}

}  // namespace
}  // namespace sandhost::protocol
