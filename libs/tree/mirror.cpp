#include "tree/mirror.hpp"

#include <utility>

namespace sandhost::tree {
namespace {

bool may_follow(Record::Type type, std::optional<Record::Type> last) {
  using enum Record::Type;
  if (!last || type == start) return !last && type == start;
  return *last != end && (type <= receipt) == (*last < receipt);
}

}  // namespace

Mirror::Mirror(ChangeTracker& tracker, TreeWriter::Role role)
    : tracker_(tracker), role_(role), log_(tracker.index()), sender_(tracker, log_) {
  for (const auto& entry : tracker.index().states()) log_.set_baseline(entry.first, {});
}

bool Mirror::has_changes() {
  sender_.resend_all();
  return log_.has_changes();
}

void Mirror::begin_sending(ChangeSender::Batch batch) {
  batch.receipt = received_;
  batch.unsaved = unsaved_;
  batch.removes_first = role_ != TreeWriter::Role::copy;
  sender_.begin(std::move(batch));
}

void Mirror::begin_receiving(WriteObserver& observer) {
  writer_.emplace(tracker_.top(), log_, role_, observer);
  parser_ = {};
  last_type_.reset();
  changes_ = 0;
  lacks_some_ = false;
}

void Mirror::receive(std::string_view bytes) {
  parser_.feed(bytes);
  while (const auto record = parser_.next()) take(*record);
  tracker_.read_events();
}

void Mirror::take(const Record& record) {
  using enum Record::Type;
  if (!writer_ || !may_follow(record.type, std::exchange(last_type_, record.type)))
    throw FormatError("a record is out of order");
  switch (record.type) {
    case start:
      if (record.number == kFormatVersion) return;
      throw FormatError("it is from a release of sandhost with another format");
    case unsaved: return sender_.note_unsaved(std::string(record.path));
    case receipt: return sender_.note_receipt(record.number);
    case withheld: lacks_some_ = true; return writer_->note_withheld();
    case end:
      unsaved_ = writer_->finish();
      received_ = record.number;
      return;
    default:
      if (record.type != data && ++changes_ > kMaxChanges)
        throw FormatError("it has too many changes");
      writer_->apply(record);
  }
}

bool Mirror::end_receiving() {
  abandon();
  parser_ = {};
  if (last_type_ != Record::Type::end) throw FormatError("it ends early");
  return !lacks_some_ && unsaved_.empty();
}

}  // namespace sandhost::tree
