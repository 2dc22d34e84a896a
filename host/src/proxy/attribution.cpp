#include "proxy/attribution.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "base/error_text.hpp"

namespace sandhost::detail {
namespace {

constexpr size_t kMaxDenials = 100;
constexpr size_t kMaxBackgroundDenials = 20;
// A job is remembered after its end, because what it left running can still make requests.
constexpr size_t kMaxRememberedJobs = 2048;

// Adds `item` to `list` unless it is already there. Returns false if the list is full.
template <class T>
bool add_once(std::vector<T>& list, const T& item, size_t max_size) {
  if (std::ranges::count(list, item) > 0) return true;
  if (list.size() == max_size) return false;
  list.push_back(item);
  return true;
}

}  // namespace

void Attribution::begin_job(uint32_t channel, const Result& result, const std::string& client) {
  if (jobs_.size() >= kMaxRememberedJobs) forget_an_old_job();
  unknown_.client = client;
  unknown_.session = result.session;
  jobs_[channel].origin = {result.id, result.trace_id, client, result.session, unknown_.backend};
}

void Attribution::end_job(uint32_t channel, Result& result) {
  JobRecord& job = jobs_.at(channel);
  job.has_ended = true;
  // The result may already hold the denials of an earlier attempt, whose sandbox was lost.
  for (const Denial& each : std::exchange(job.denials, {}))
    job.has_more_denials |= !add_once(result.denials, each, kMaxDenials);
  if (job.has_more_denials) {
    result.warnings.push_back(
        fmt::format("more requests were denied than the {} that `denials` lists", kMaxDenials));
  }
  for (std::string& each : take_background_warnings()) result.warnings.push_back(std::move(each));
}

std::vector<std::string> Attribution::take_background_warnings() {
  if (std::exchange(has_more_background_denials_, false))
    background_warnings_.emplace_back("more requests of the session's background work were denied");
  return std::exchange(background_warnings_, {});
}

const AuditLog::Origin& Attribution::origin_of(uint32_t channel) {
  JobRecord* job = find(channel);
  if (!job) return unknown_;
  job->has_made_requests = true;
  return job->origin;
}

void Attribution::add_denial(uint32_t channel, const Denial& denial) {
  JobRecord* job = find(channel);
  if (job && !job->has_ended) {
    job->has_more_denials |= !add_once(job->denials, denial, kMaxDenials);
    return;
  }
  std::string source = "a process whose run or command is not known";
  if (job) source = "background work of an earlier run or command, " + quote(job->origin.id) + ",";
  std::string warning = fmt::format("{} was denied {} {}:{}{}: {}", source, denial.method,
                                    denial.host, denial.port, denial.path, denial.reason);
  // The sandboxed code chose part of the text, which may be shown on a terminal.
  std::ranges::replace_if(warning, [](unsigned char c) { return c < ' ' || c == 0x7F; }, '?');
  has_more_background_denials_ |= !add_once(background_warnings_, warning, kMaxBackgroundDenials);
}

Attribution::JobRecord* Attribution::find(uint32_t channel) {
  // If only one job has ever run, then even a process that the guest could not trace belongs to it.
  const auto found = jobs_.size() == 1 ? jobs_.begin() : jobs_.find(channel);
  return found == jobs_.end() ? nullptr : &found->second;
}

// A job that has made a request is more likely to make another, so such jobs are forgotten last.
void Attribution::forget_an_old_job() {
  auto oldest = std::ranges::find_if(jobs_, [](const auto& each) {
    return each.second.has_ended && !each.second.has_made_requests;
  });
  if (oldest == jobs_.end())
    oldest = std::ranges::find_if(jobs_, [](const auto& each) { return each.second.has_ended; });
  if (oldest != jobs_.end()) jobs_.erase(oldest);
}

}  // namespace sandhost::detail
