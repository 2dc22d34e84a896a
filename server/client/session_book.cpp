#include "client/session_book.hpp"

#include <utility>

#include "url/url.hpp"

namespace sandhost::client {
namespace {

constexpr size_t kMaxRetiredAliases = 20000;

}  // namespace

std::string replica_named_in(const std::string& session) {
  const size_t at = session.rfind('@');
  const size_t slash = session.find('/', at);
  if (slash == std::string::npos) return "";
  const auto address = url::HostPort::parse(session.substr(at + 1, slash - at - 1));
  return address ? address->text() : "";
}

SessionBook::Turn::Turn(SessionBook& book, std::string session, ClientJob& job)
    : book_(book), session_(std::move(session)), job_(job) {
  const std::scoped_lock lock(book_.mutex_);
  if (!session_.empty()) book_.lines_[session_].push_back(&job_);
}

bool SessionBook::Turn::wait(const std::function<bool()>& stops) {
  for (; !stops(); job_.queue.wait()) {
    const std::scoped_lock lock(book_.mutex_);
    if (session_.empty() || book_.lines_.at(session_).front() == &job_) return true;
  }
  return false;
}

void SessionBook::Turn::give_up() {
  const std::scoped_lock lock(book_.mutex_);
  const auto line = book_.lines_.find(std::exchange(session_, {}));
  if (line == book_.lines_.end()) return;
  line->second.remove(&job_);
  if (line->second.empty()) {
    book_.lines_.erase(line);
  } else {
    line->second.front()->queue.wake();
  }
}

// Only a name that the server itself has made may send the token to another address.
void SessionBook::note_opened(const Result& opened, const std::string& address) {
  const std::string advertised = replica_named_in(opened.session);
  const std::string home = opened.durable ? "" : advertised.empty() ? address : advertised;
  const std::scoped_lock lock(mutex_);
  open_[opened.session] = {opened.opening, home};
}

void SessionBook::note_closed(const std::string& session) {
  const std::scoped_lock lock(mutex_);
  open_.erase(session);
}

std::vector<CloseSession> SessionBook::closings() {
  const std::scoped_lock lock(mutex_);
  std::vector<CloseSession> actions;
  actions.reserve(open_.size());
  for (const auto& [name, each] : open_) actions.push_back({name, each.opening});
  return actions;
}

std::string SessionBook::home_of(const std::string& session) {
  const std::scoped_lock lock(mutex_);
  const auto found = open_.find(session);
  return found == open_.end() ? "" : found->second.home;
}

void SessionBook::add_alias(const std::string& alias, const std::string& session) {
  const std::scoped_lock lock(mutex_);
  aliases_[alias] = session;
}

void SessionBook::remove_alias(const std::string& alias) {
  const std::scoped_lock lock(mutex_);
  aliases_.erase(alias);
  std::erase(retired_aliases_, alias);
}

std::optional<std::string> SessionBook::session_for(const std::string& alias) {
  const std::scoped_lock lock(mutex_);
  const auto found = aliases_.find(alias);
  return found == aliases_.end() ? std::nullopt : std::optional(found->second);
}

void SessionBook::retire_alias(const std::string& alias) {
  const std::scoped_lock lock(mutex_);
  retired_aliases_.push_back(alias);
  if (retired_aliases_.size() <= kMaxRetiredAliases) return;
  aliases_.erase(retired_aliases_.front());
  retired_aliases_.pop_front();
}

}  // namespace sandhost::client
