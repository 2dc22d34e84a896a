// Ties the requests that one sandbox makes to its runs and commands.
#pragma once

#include <map>

#include "runtime/audit_log.hpp"

namespace sandhost::detail {

// A job is known by its channel, which the guest names for each connection.
class Attribution {
 public:
  explicit Attribution(std::string backend) : unknown_{.backend = std::move(backend)} {}

  void begin_job(uint32_t channel, const Result& result, const std::string& client);
  // Gives the result the job's own denials, and warns of those that no running job could be given.
  void end_job(uint32_t channel, Result& result);
  // Returns those warnings, each of them once.
  std::vector<std::string> take_strays();

  // Its id is empty if the job cannot be told.
  const AuditLog::Origin& origin_of(uint32_t channel);
  void add_denial(uint32_t channel, const Denial& denial);

 private:
  struct Job {
    AuditLog::Origin origin;
    std::vector<Denial> denials;
    bool has_more_denials = false;
    bool has_made_requests = false;
    bool has_ended = false;
  };
  Job* find(uint32_t channel);
  void forget_an_old_job();

  std::map<uint32_t, Job> jobs_;
  AuditLog::Origin unknown_;
  // Warnings for the next result, about the denials of work that has outlived its job.
  std::vector<std::string> strays_;
  bool has_more_strays_ = false;
};

}  // namespace sandhost::detail
