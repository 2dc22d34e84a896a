// Attributes the requests that one sandbox makes to the runs and commands that made them.
#pragma once

#include <sandhost/result.hpp>

#include <cstdint>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "runtime/audit_log.hpp"

namespace sandhost::detail {

// Keeps each job's denials until its result is ready, and its id for the audit log. A job is a run
// or a command. It is identified by its channel, which the guest reports for each connection. Use
// an Attribution only on the loop.
class Attribution {
 public:
  // `backend` is the name that the audit log shows for the sandbox.
  explicit Attribution(std::string backend) : unknown_{.backend = std::move(backend)} {}

  // Records that a job has started. Only the ids and the session of `result` are used.
  void begin_job(uint32_t channel, const Result& result, const std::string& client);

  // Adds the job's denials to `result`, together with the warnings of take_background_warnings.
  void end_job(uint32_t channel, Result& result);

  // Returns, and forgets, warnings about the denied requests that belonged to no running job.
  std::vector<std::string> take_background_warnings();

  // Returns what the audit log shows for a request on `channel`. The id is empty if the job is not
  // known. The reference is valid until the next begin_job.
  const AuditLog::Origin& origin_of(uint32_t channel);

  // Keeps `denial` for the job's result or, if the job has ended or is not known, as a warning.
  void add_denial(uint32_t channel, const Denial& denial);

 private:
  struct JobRecord {
    AuditLog::Origin origin;
    std::vector<Denial> denials;
    bool has_more_denials = false;
    bool has_made_requests = false;
    bool has_ended = false;
  };
  JobRecord* find(uint32_t channel);
  void forget_an_old_job();

  std::map<uint32_t, JobRecord> jobs_;
  // The origin of a request whose job is not known.
  AuditLog::Origin unknown_;
  std::vector<std::string> background_warnings_;
  bool has_more_background_denials_ = false;
};

}  // namespace sandhost::detail
