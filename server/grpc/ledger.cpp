#include "ledger.hpp"

#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/io/zero_copy_stream_impl_lite.h>

namespace sandhost::server {

std::string Ledger::fingerprint(const v1::RunRequest& request) {
  std::string bytes;
  {
    google::protobuf::io::StringOutputStream sink(&bytes);
    google::protobuf::io::CodedOutputStream stream(&sink);
    stream.SetSerializationDeterministic(true);  // Maps are otherwise in any order.
    request.SerializeToCodedStream(&stream);
  }
  return digest(bytes);
}

bool Ledger::repeat(const std::string& id, const std::string& fingerprint, const CallPtr& call) {
  const auto found = records_.find(id);
  if (found == records_.end()) return false;
  const Record& first = found->second;
  if (first.fingerprint != fingerprint) {
    throw Error("IdInUse",
                "the id '" + id + "' was a different request's; give each its own, or none");
  }
  if (const JobPtr job = first.under_way.lock()) {
    job->add_repeat(call);
  } else if (first.result) {
    deliver_again(first.result, *call);
  } else {
    throw Error("ResultForgotten", "the request '" + id +
                                       "' has already run, and its result is no longer kept; "
                                       "raise server.remember.max_size to keep more");
  }
  return true;
}

void Ledger::begin(const std::string& id, std::string fingerprint, const JobPtr& job) {
  records_[id] = {std::move(fingerprint), job};
}

void Ledger::end(const std::string& id, const Answer& answer) {
  const auto found = records_.find(id);
  const auto* result = std::get_if<0>(&answer);
  if (!result || (*result)->attempts() == 0) {
    records_.erase(found);
    return;
  }
  Record& record = found->second;
  record.under_way.reset();
  record.result = *result;
  record.bytes = record.result->SpaceUsedLong();
  record.ended = Clock::now();
  bytes_ += record.bytes;
  ended_.push_back(found);
}

void Ledger::trim(const Settings::Remember& limits) {
  const auto too_old = Clock::now() - limits.duration;
  while (!ended_.empty() &&
         (ended_.size() > limits.max_ids || ended_.front()->second.ended < too_old)) {
    bytes_ -= ended_.front()->second.bytes;
    records_.erase(ended_.front());
    ended_.pop_front();
    if (emptied_ > 0) --emptied_;
  }
  const auto drop_result = [this](Record& record) {
    bytes_ -= std::exchange(record.bytes, 0);
    record.result = nullptr;
  };
  // One that could never fit must not push out all the others.
  if (!ended_.empty() && ended_.back()->second.bytes > limits.max_size)
    drop_result(ended_.back()->second);
  while (bytes_ > limits.max_size) drop_result(ended_[emptied_++]->second);
}

}  // namespace sandhost::server
