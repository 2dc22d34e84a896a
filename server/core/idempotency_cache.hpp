// Remembers the ids of a client's runs, so that a repeated request does not run twice.
#pragma once

#include <sandhost/result.hpp>

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "core/settings.hpp"

namespace sandhost::server {

// Holds one client's ids. `Run` is the protocol's handle for a run under way, which the cache does
// not own, and `Response` is its form of a result. The class is not thread-safe.
template <class Run, class Response>
class IdempotencyCache {
 public:
  // What became of the first request with an id. Exactly one of the members is set.
  struct Hit {
    std::shared_ptr<Run> run;
    std::shared_ptr<const Response> response;
  };

  // Returns nothing if `id` is new. `fingerprint` is a digest of the whole request. Throws Error if
  // the id belongs to a different request, or if its response has been evicted.
  std::optional<Hit> find(const std::string& id, const std::string& fingerprint) const {
    const auto found = records_.find(id);
    if (found == records_.end()) return std::nullopt;
    const IdRecord& first = found->second;
    if (first.fingerprint != fingerprint) {
      throw Error(ErrorCode::id_in_use,
                  "the id '" + id + "' was a different request's; give each its own, or none");
    }
    Hit hit{first.run.lock(), first.response};
    if (!hit.run && !hit.response) {
      throw Error(ErrorCode::result_forgotten,
                  "the request '" + id +
                      "' has already run, and its result is no longer kept; "
                      "raise server.remember.max_size to keep more");
    }
    return hit;
  }

  // Records that a run with a new id has begun. When it ends, call either `finish` or `forget`.
  void begin(const std::string& id, std::string fingerprint, const std::shared_ptr<Run>& run) {
    records_[id] = {std::move(fingerprint), run};
  }

  // Stores the run's response, which takes `bytes` of memory. A null one counts as evicted.
  void finish(const std::string& id, std::shared_ptr<const Response> response, size_t bytes) {
    const auto found = records_.find(id);
    IdRecord& record = found->second;
    record.run.reset();
    record.response = std::move(response);
    record.bytes = bytes;
    record.finished_at = std::chrono::steady_clock::now();
    bytes_ += bytes;
    finished_.push_back(found);
  }

  // Removes the id of a run whose code never started, so that the client can send it again.
  void forget(const std::string& id) { records_.erase(id); }

  // Evicts the oldest ids and responses until `limits` hold. An id whose response is evicted for
  // its size stays, so that the request still cannot run again.
  void trim(const RetentionLimits& limits) {
    const auto oldest_kept = std::chrono::steady_clock::now() - limits.duration;
    while (!finished_.empty() && (finished_.size() > limits.max_ids ||
                                  finished_.front()->second.finished_at < oldest_kept)) {
      bytes_ -= finished_.front()->second.bytes;
      records_.erase(finished_.front());
      finished_.pop_front();
      if (evicted_count_ > 0) --evicted_count_;
    }
    // A response that could never fit must not push out all the others.
    if (!finished_.empty() && finished_.back()->second.bytes > limits.max_size) {
      evict_response(finished_.back()->second);
    }
    while (bytes_ > limits.max_size) evict_response(finished_[evicted_count_++]->second);
  }

 private:
  struct IdRecord {
    std::string fingerprint;
    std::weak_ptr<Run> run;
    std::shared_ptr<const Response> response;
    size_t bytes = 0;
    std::chrono::steady_clock::time_point finished_at;
  };
  using Records = std::map<std::string, IdRecord>;

  void evict_response(IdRecord& record) {
    bytes_ -= std::exchange(record.bytes, 0);
    record.response = nullptr;
  }

  Records records_;
  // The records of finished runs, oldest first.
  std::deque<typename Records::iterator> finished_;
  // The number of records at the front of `finished_` whose responses have been evicted.
  size_t evicted_count_ = 0;
  uint64_t bytes_ = 0;
};

}  // namespace sandhost::server
