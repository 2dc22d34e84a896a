// Tests that the change tracker misses nothing, and that its work follows what has changed.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <set>

#include "trees.hpp"

namespace sandhost::tree {
namespace {

using ::testing::ElementsAre;

Strings changed_paths(ChangeTracker& tracker, ChangeLog& log) {
  refresh(tracker);
  Strings paths;
  for (const Change& change : log.take()) paths.push_back(change.path);
  return paths;
}

TEST(ChangeTracker, EventsAndWalkingBothMatchAFullScan) {
  for (unsigned seed = 0; seed < 40; ++seed) {
    std::mt19937 random(seed);
    const TestTree tree = seed % 2 ? TestTree() : TestTree("/dev/shm");
    ChangeTracker by_events(tree.open(), {.small_entries = 0});
    ChangeTracker by_walking(tree.open(), {.small_entries = SIZE_MAX});
    ChangeLog events_log(by_events.index());
    ChangeLog walking_log(by_walking.index());
    TestTree::Scan before;
    for (int step = 0; step < 60; ++step) {
      for (auto count = random() % 6; count > 0; --count) tree.change(random, true);
      const TestTree::Scan after = tree.scan();
      const Strings found = changed_paths(by_events, events_log);
      ASSERT_EQ(found, changed_paths(by_walking, walking_log))
          << "seed " << seed << ", step " << step;
      std::set<std::pair<std::string, std::string>> differences;
      std::ranges::set_symmetric_difference(before, after,
                                            std::inserter(differences, differences.end()));
      for (const auto& [path, text] : differences)
        ASSERT_THAT(found, ::testing::Contains(path)) << seed;
      ASSERT_EQ(by_events.index().states().size(), after.size()) << seed;
      before = after;
    }
    EXPECT_TRUE(by_events.event_fd() && !by_walking.event_fd());
  }
}

TEST(ChangeTracker, VisitsOnlyWhatHasChanged) {
  const TestTree tree;
  for (int i = 0; i < 500; ++i) tree.write(std::to_string(i % 20) + "/" + std::to_string(i), "old");
  ChangeTracker tracker(tree.open(), {});
  refresh(tracker);
  ChangeLog log(tracker.index());
  const uint64_t visits = tracker.visits();
  EXPECT_THAT(changed_paths(tracker, log), ElementsAre());
  EXPECT_EQ(tracker.visits(), visits);
  tree.write("3/3", "new");
  tree.write("4/4.tmp", "new");
  std::filesystem::rename(tree / "4/4.tmp", tree / "4/4");
  std::filesystem::remove(tree / "5/5");
  EXPECT_THAT(changed_paths(tracker, log), ElementsAre("3/3", "4/4", "5/5"));
  EXPECT_EQ(tracker.visits(), visits + 4);
}

TEST(ChangeTracker, SurvivesAnOverflowedQueue) {
  const TestTree tree("/dev/shm");
  for (const char* name : {"a", "b", "mapped"}) tree.write(name, "old");
  ChangeTracker tracker(tree.open(), {.small_entries = 0});
  refresh(tracker);
  ChangeLog log(tracker.index());
  const uint64_t capacity = to_number(read_file("/proc/sys/fs/inotify/max_queued_events"));
  for (uint64_t i = 0; i <= capacity; ++i) ::chmod((tree / (i % 2 ? "a" : "b")).c_str(), 0600);
  TestTree::write_through_mapping(tree / "mapped", "new");
  EXPECT_THAT(changed_paths(tracker, log), ElementsAre("a", "b", "mapped"));
}

TEST(ChangeTracker, FollowsAFileThatIsLinkedFromOutside) {
  const TestTree outside;
  const TestTree tree;
  outside.write("store", "old");
  std::filesystem::create_hard_link(outside / "store", tree / "linked");
  ChangeTracker tracker(tree.open(), {.small_entries = 0});
  refresh(tracker);
  ChangeLog log(tracker.index());
  outside.write("store", "new");
  EXPECT_THAT(changed_paths(tracker, log), ElementsAre("linked"));
}

}  // namespace
}  // namespace sandhost::tree
