#include "proxy/resolver.hpp"

#include <netdb.h>

#include <atomic>
#include <mutex>
#include <set>

namespace sandhost::detail {
namespace {

constexpr Duration kLookUpPatience = std::chrono::seconds(10);
constexpr size_t kMaxLookUpsPerSandbox = 8;
// A look-up can outlive its sandbox, so the process has a limit too.
constexpr unsigned kMaxLookUpsPerProcess = 1024;
constexpr size_t kMaxAddresses = 8;

std::atomic<unsigned> look_ups_in_process;

std::vector<IpAddress> addresses_of(const std::string& host) {
  std::vector<IpAddress> found;
  const addrinfo hints{.ai_socktype = SOCK_STREAM};
  addrinfo* first = nullptr;
  if (::getaddrinfo(host.c_str(), nullptr, &hints, &first) != 0) return found;
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owned(first, ::freeaddrinfo);
  for (const addrinfo* each = first; each && found.size() < kMaxAddresses; each = each->ai_next) {
    std::array<char, NI_MAXHOST> text{};
    ::getnameinfo(each->ai_addr, each->ai_addrlen, text.data(), text.size(), nullptr, 0,
                  NI_NUMERICHOST);
    // An address with a scope is link-local, and stands as `::`, which nothing allows.
    found.push_back(IpAddress::parse(text.data()).value_or(IpAddress()));
  }
  return found;
}

// Keeps a waker in a set for as long as its coroutine waits.
class Enrolment {
 public:
  Enrolment(std::set<Waker*>& wakers, Waker& waker) : wakers_(wakers), waker_(waker) {
    wakers_.insert(&waker_);
  }
  Enrolment(const Enrolment&) = delete;
  Enrolment& operator=(const Enrolment&) = delete;
  ~Enrolment() { wakers_.erase(&waker_); }

 private:
  std::set<Waker*>& wakers_;
  Waker& waker_;
};

}  // namespace

struct Resolver::Query {
  std::optional<std::vector<IpAddress>> addresses;
};

struct Resolver::Shared {
  // The threads use only these two. The loop is null once the resolver has gone.
  std::mutex mutex;
  Loop* loop = nullptr;

  std::map<std::string, std::shared_ptr<Query>> under_way;
  std::set<Waker*> waiting;
};

Resolver::Resolver(Loop& loop) : shared_(std::make_shared<Shared>()) {
  shared_->loop = &loop;
}

Resolver::~Resolver() {
  const std::scoped_lock lock(shared_->mutex);
  shared_->loop = nullptr;
}

std::shared_ptr<Resolver::Query> Resolver::join_or_start(const std::string& host) {
  auto& under_way = shared_->under_way;
  if (const auto found = under_way.find(host); found != under_way.end()) return found->second;
  if (under_way.size() >= kMaxLookUpsPerSandbox) return nullptr;
  if (look_ups_in_process >= kMaxLookUpsPerProcess)
    throw std::runtime_error("too many name look-ups are waiting for a DNS server");
  start_thread_without_signals([shared = shared_, host] {
    ++look_ups_in_process;
    Callback deliver = [shared, host, addresses = addresses_of(host)] {
      shared->under_way.extract(host).mapped()->addresses = addresses;
      for (Waker* waker : shared->waiting) waker->wake();
    };
    --look_ups_in_process;
    const std::scoped_lock lock(shared->mutex);
    if (shared->loop) shared->loop->post(std::move(deliver));
  }).detach();
  return under_way[host] = std::make_shared<Query>();
}

Task<Resolver::Answer> Resolver::look_up(Wire& wire, const std::string& host) {
  Answer answer;
  if (const auto address = IpAddress::parse(host)) {
    answer.addresses.push_back(*address);
    co_return answer;
  }
  const Enrolment enrolment(shared_->waiting, wire.waker);
  const auto deadline = Clock::now() + kLookUpPatience;
  std::shared_ptr<Query> query = join_or_start(host);
  while (!(query && query->addresses) && Clock::now() < deadline) {
    co_await wire.wait(deadline);
    if (!query) query = join_or_start(host);
  }
  if (!query) throw std::runtime_error("the sandbox's other name look-ups did not end in time");
  if (query->addresses) {
    answer.addresses = *query->addresses;
  } else {
    answer.failure = "the look-up of its name did not end in time";
  }
  co_return answer;
}

}  // namespace sandhost::detail
