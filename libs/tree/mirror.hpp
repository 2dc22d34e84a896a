// One of two trees that are kept the same by an exchange of batches. The user's folder sends first,
// and a sandbox's copy answers.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "posix/strings.hpp"
#include "tree/change_record.hpp"
#include "tree/change_sender.hpp"
#include "tree/change_tracker.hpp"
#include "tree/file_index.hpp"
#include "tree/tree_writer.hpp"

namespace sandhost::tree {

// An exchange may be abandoned at any point. Its changes are then sent again by the next.
class Mirror {
 public:
  // Everything in the tree counts as a change at first. `tracker` must outlive the mirror.
  Mirror(ChangeTracker& tracker, TreeWriter::Role role);

  // Returns whether there is anything to send. The tracker must just have been refreshed.
  bool has_changes();
  // Starts a batch. The mirror fills in its receipt and its order.
  void begin_sending(ChangeSender::Batch batch);
  ChangeSender& sender() { return sender_; }

  // `observer` must last until end_receiving() or abandon() is called.
  void begin_receiving(WriteObserver& observer);
  // Applies the next piece of the other side's batch. Throws FormatError.
  void receive(std::string_view bytes);
  // Returns whether every change that the other side has was sent and saved. Throws FormatError if
  // the batch is not whole.
  bool end_receiving();
  // Stops receiving.
  void abandon() { writer_.reset(); }
  // Returns whether any batch has arrived whole.
  bool has_received() const { return received_ != 0; }

 private:
  void take(const Record& record);

  ChangeTracker& tracker_;
  const TreeWriter::Role role_;
  ChangeLog log_;
  ChangeSender sender_;
  // The number of the last batch that arrived whole, and its paths that were not saved.
  uint64_t received_ = 0;
  Strings unsaved_;

  RecordParser parser_;
  std::optional<TreeWriter> writer_;
  // The last record's type, which says what may follow.
  std::optional<Record::Type> last_type_;
  size_t changes_ = 0;
  bool lacks_some_ = false;
};

}  // namespace sandhost::tree
