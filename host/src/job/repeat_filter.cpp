#include "job/repeat_filter.hpp"

namespace sandhost::detail {

void RepeatFilter::begin_attempt() {
  for (Record& record : records_) record.position = 0;
}

void RepeatFilter::emit(Chunk::Stream stream, std::string_view bytes) {
  Record& record = records_.at(stream == Chunk::Stream::out ? 0 : 1);
  const auto expected = std::string_view(record.streamed).substr(record.position, bytes.size());
  const size_t repeated = bytes.starts_with(expected) ? expected.size() : 0;
  if (repeated != expected.size()) start_again(record);
  record.position += bytes.size();
  bytes.remove_prefix(repeated);
  record.streamed += bytes;
  operation_.emit(stream, bytes);
}

void RepeatFilter::finish() {
  for (Record& record : records_) {
    if (record.position < record.streamed.size()) start_again(record);
  }
}

void RepeatFilter::start_again(Record& record) {
  record.streamed.resize(record.position);
  operation_.emit(record.stream, "\n[... the sandbox was lost, and the code ran again ...]\n");
  operation_.emit(record.stream, record.streamed);
}

}  // namespace sandhost::detail
