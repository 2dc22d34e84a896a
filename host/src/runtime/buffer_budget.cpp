#include "runtime/buffer_budget.hpp"

namespace sandhost::detail {
namespace {

// A result that is slow to arrive, or to be taken, keeps the overdraft from others only this long.
constexpr std::chrono::seconds kOverdraftToArrive{30};
constexpr std::chrono::seconds kOverdraftToBeTaken{5};

}  // namespace

void BufferBudget::resize(uint64_t limit) {
  const std::scoped_lock lock(mutex_);
  limit_ = limit;
}

BufferBudget::Share::Share(std::shared_ptr<BufferBudget> budget, const std::string& client,
                           uint64_t request_bytes)
    : budget_(std::move(budget)), request_bytes_(request_bytes) {
  const std::scoped_lock lock(budget_->mutex_);
  account_ = budget_->accounts_.try_emplace(client).first;
  ++account_->second.shares;
}

BufferBudget::Share::~Share() {
  const std::scoped_lock lock(budget_->mutex_);
  budget_->used_ -= bytes_;
  if (budget_->overdrawn_ == this) budget_->overdrawn_ = nullptr;
  if (is_unsent_) account_->second.unsent_bytes -= bytes_;
  if (--account_->second.shares == 0) budget_->accounts_.erase(account_);
}

void BufferBudget::Share::add(uint64_t bytes) {
  const std::scoped_lock lock(budget_->mutex_);
  bytes_ += bytes;
  budget_->used_ += bytes;
}

// An awaited action may go past the limit. While one is queued, any other action may too, since it
// could hold the permit that the awaited one needs. A client that is not reading its results gets
// no exception.
bool BufferBudget::Share::deserves_exception() const {
  return (is_awaited_ || budget_->awaited_without_permit_ > 0) &&
         !budget_->is_behind(account_->second);
}

bool BufferBudget::Share::may_start() {
  const std::scoped_lock lock(budget_->mutex_);
  return budget_->used_ <= budget_->limit_ || deserves_exception();
}

bool BufferBudget::Share::may_grow() const {
  const std::scoped_lock lock(budget_->mutex_);
  return budget_->used_ <= budget_->limit_ || may_overdraw_;
}

bool BufferBudget::Share::take_overdraft() {
  const std::scoped_lock lock(budget_->mutex_);
  const auto now = Clock::now();
  if (!deserves_exception() || (budget_->overdrawn_ && now < budget_->overdraft_ends_))
    return false;
  budget_->overdrawn_ = this;
  budget_->overdraft_ends_ = now + kOverdraftToArrive;
  may_overdraw_ = true;
  return true;
}

void BufferBudget::Share::mark_awaited() {
  const std::scoped_lock lock(budget_->mutex_);
  if (waits_for_permit_ && !is_awaited_) ++budget_->awaited_without_permit_;
  is_awaited_ = true;
}

void BufferBudget::Share::mark_finished() {
  const std::scoped_lock lock(budget_->mutex_);
  if (budget_->overdrawn_ != this) return;
  budget_->overdraft_ends_ = Clock::now();
  if (is_awaited_) budget_->overdraft_ends_ += kOverdraftToBeTaken;
}

void BufferBudget::Share::mark_unsent() {
  const std::scoped_lock lock(budget_->mutex_);
  if (!is_unsent_) account_->second.unsent_bytes += bytes_;
  is_unsent_ = true;
}

bool BufferBudget::Share::is_client_behind() const {
  const std::scoped_lock lock(budget_->mutex_);
  return budget_->is_behind(account_->second);
}

bool BufferBudget::Share::may_queue() const {
  const std::scoped_lock lock(budget_->mutex_);
  const uint64_t queued_bytes = account_->second.queued_bytes;
  return queued_bytes == 0 || queued_bytes + request_bytes_ <= budget_->limit_;
}

BufferBudget::Queued::Queued(Share& share, For what) : share_(share) {
  const std::scoped_lock lock(share.budget_->mutex_);
  share.account_->second.queued_bytes += share.request_bytes_;
  share.waits_for_permit_ = what == For::permit;
  if (share.waits_for_permit_ && share.is_awaited_) ++share.budget_->awaited_without_permit_;
}

BufferBudget::Queued::~Queued() {
  const std::scoped_lock lock(share_.budget_->mutex_);
  share_.account_->second.queued_bytes -= share_.request_bytes_;
  if (share_.waits_for_permit_ && share_.is_awaited_) --share_.budget_->awaited_without_permit_;
  share_.waits_for_permit_ = false;
}

}  // namespace sandhost::detail
