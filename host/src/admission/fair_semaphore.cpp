#include "admission/fair_semaphore.hpp"

#include <tuple>

namespace sandhost::detail {

FairSemaphore::Ticket::Ticket(FairSemaphore& semaphore, const Demand& demand)
    : weight_(demand.weight) {
  const std::scoped_lock lock(semaphore.mutex_);
  const auto [entry, is_new] = semaphore.clients_.try_emplace(demand.client);
  ClientQueue& client = entry->second;
  if (is_new) client.turn = ++semaphore.turns_;
  client.quota = demand.quota;
  client.leaves_reserve = demand.leaves_reserve;
  ++client.permits;
  permit_ = Permit(&semaphore, {entry, 0});
  client.tickets.push_back(this);
  ++semaphore.waiting_;
  semaphore.grant_waiting();
}

FairSemaphore::Ticket::~Ticket() {
  if (state_ != State::waiting) return;
  const std::scoped_lock lock(permit_->mutex_);
  permit_.get_deleter().client->second.tickets.remove(this);
  --permit_->waiting_;
}

void FairSemaphore::Ticket::start_waiting(Waker& waker) {
  const std::scoped_lock lock(permit_->mutex_);
  if (permit_->waiting_ > permit_->queue_size_) {
    permit_->displace_one(permit_.get_deleter().client->second);
  }
  waker_ = &waker;
}

bool FairSemaphore::Ticket::is_at_quota() const {
  const ClientQueue& client = permit_.get_deleter().client->second;
  return client.held >= client.quota;
}

void FairSemaphore::Ticket::settle(State outcome) {
  state_ = outcome;
  if (outcome == State::granted) permit_.get_deleter().weight = weight_;
  if (waker_) waker_->wake();
}

void FairSemaphore::resize(uint64_t capacity, size_t queue_size) {
  const std::scoped_lock lock(mutex_);
  capacity_ = capacity;
  queue_size_ = queue_size;
  grant_waiting();
}

std::optional<FairSemaphore::Displacement> FairSemaphore::would_displace(
    const Demand& demand) const {
  const std::scoped_lock lock(mutex_);
  const auto found = clients_.find(demand.client);
  if (waiting_ < queue_size_ || found == clients_.end()) return std::nullopt;
  const ClientQueue& own = found->second;
  // A ticket with new terms could let its client's earlier tickets through.
  if (own.quota != demand.quota || own.leaves_reserve != demand.leaves_reserve) return std::nullopt;
  const bool is_at_quota = own.held >= own.quota;
  const bool must_wait = !own.tickets.empty() || is_at_quota || held_ + demand.weight > capacity_;
  const bool is_longest = std::ranges::all_of(clients_, [&](const auto& other) {
    return other.second.tickets.size() <= own.tickets.size() + 1;
  });
  if (!must_wait || !is_longest) return std::nullopt;
  return Displacement{queue_size_, is_at_quota};
}

bool FairSemaphore::must_leave_reserve(const ClientQueue& client, uint64_t weight) const {
  return client.leaves_reserve && client.held > 0 &&
         held_ + weight + reserved_part(capacity_, weight) > capacity_;
}

void FairSemaphore::grant_waiting() {
  while (waiting_ > 0) {
    ClientQueue* next = nullptr;
    for (auto& [name, client] : clients_) {
      if (client.tickets.empty() || client.held >= client.quota) continue;
      if (must_leave_reserve(client, client.tickets.front()->weight_)) continue;
      if (!next || std::tie(client.held, client.turn) < std::tie(next->held, next->turn)) {
        next = &client;
      }
    }
    if (!next || held_ + next->tickets.front()->weight_ > capacity_) return;
    Ticket& ticket = *next->tickets.front();
    next->tickets.pop_front();
    --waiting_;
    next->turn = ++turns_;
    next->held += ticket.weight_;
    held_ += ticket.weight_;
    ticket.settle(Ticket::State::granted);
  }
}

// The longest queue loses its newest ticket, so that no client can keep the others out.
void FairSemaphore::displace_one(ClientQueue& newcomer) {
  ClientQueue* longest = &newcomer;
  for (auto& [name, client] : clients_) {
    if (client.tickets.size() > longest->tickets.size()) longest = &client;
  }
  longest->tickets.back()->settle(Ticket::State::displaced);
  longest->tickets.pop_back();
  --waiting_;
}

void FairSemaphore::release(ClientQueues::iterator client, uint64_t weight) {
  const std::scoped_lock lock(mutex_);
  held_ -= weight;
  client->second.held -= weight;
  if (--client->second.permits == 0) clients_.erase(client);
  grant_waiting();
}

}  // namespace sandhost::detail
