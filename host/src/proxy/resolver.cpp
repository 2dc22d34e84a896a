#include "proxy/resolver.hpp"

#include <netdb.h>

#include <array>
#include <atomic>
#include <map>
#include <mutex>
#include <optional>
#include <set>
#include <stdexcept>
#include <utility>

#include "base/thread_check.hpp"

namespace sandhost::detail {
namespace {

constexpr Duration kLookUpTimeout = std::chrono::seconds(10);
constexpr size_t kMaxLookUpsPerSandbox = 8;
// A look-up can outlive its sandbox, so the process has a limit too.
constexpr unsigned kMaxLookUpsPerProcess = 1024;
constexpr size_t kMaxAddresses = 8;

std::atomic<unsigned> look_ups_in_process;

std::vector<IpAddress> addresses_of(const std::string& host) {
  assert_not_on_loop();
  std::vector<IpAddress> found;
  const addrinfo hints{.ai_socktype = SOCK_STREAM};
  addrinfo* first = nullptr;
  if (::getaddrinfo(host.c_str(), nullptr, &hints, &first) != 0) return found;
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owned(first, ::freeaddrinfo);
  for (const addrinfo* each = first; each && found.size() < kMaxAddresses; each = each->ai_next) {
    std::array<char, NI_MAXHOST> text{};
    ::getnameinfo(each->ai_addr, each->ai_addrlen, text.data(), text.size(), nullptr, 0,
                  NI_NUMERICHOST);
    // An address with a scope does not parse. It is link-local, so it is replaced by `::`, which
    // every policy forbids.
    found.push_back(IpAddress::parse(text.data()).value_or(IpAddress()));
  }
  return found;
}

// Keeps a waker in a set for as long as its coroutine waits.
class WakerRegistration {
 public:
  WakerRegistration(std::set<Waker*>& wakers, Waker& waker) : wakers_(wakers), waker_(waker) {
    wakers_.insert(&waker_);
  }
  WakerRegistration(const WakerRegistration&) = delete;
  WakerRegistration& operator=(const WakerRegistration&) = delete;
  ~WakerRegistration() { wakers_.erase(&waker_); }

 private:
  std::set<Waker*>& wakers_;
  Waker& waker_;
};

}  // namespace

struct Resolver::LookUp {
  // The addresses are unset while the look-up is running.
  std::optional<std::vector<IpAddress>> addresses;
};

struct Resolver::SharedState {
  // The look-ups' threads use only `mutex` and `loop`, which is null once the resolver has gone.
  std::mutex mutex;
  Loop* loop = nullptr;

  // Only the loop uses the remaining members.
  std::map<std::string, std::shared_ptr<LookUp>> running;
  std::set<Waker*> waiting;
};

Resolver::Resolver(Loop& loop) : shared_(std::make_shared<SharedState>()) {
  shared_->loop = &loop;
}

Resolver::~Resolver() {
  const std::scoped_lock lock(shared_->mutex);
  shared_->loop = nullptr;
}

std::shared_ptr<Resolver::LookUp> Resolver::join_or_start(const std::string& host) {
  auto& running = shared_->running;
  if (const auto found = running.find(host); found != running.end()) return found->second;
  if (running.size() >= kMaxLookUpsPerSandbox) return nullptr;
  if (look_ups_in_process >= kMaxLookUpsPerProcess)
    throw std::runtime_error("too many name look-ups are waiting for a DNS server");
  start_thread_without_signals([shared = shared_, host] {
    ++look_ups_in_process;
    Callback deliver = [shared, host, addresses = addresses_of(host)] {
      shared->running.extract(host).mapped()->addresses = addresses;
      for (Waker* waker : shared->waiting) waker->wake();
    };
    --look_ups_in_process;
    const std::scoped_lock lock(shared->mutex);
    if (shared->loop) shared->loop->post(std::move(deliver));
  }).detach();
  return running[host] = std::make_shared<LookUp>();
}

Task<Resolver::Resolution> Resolver::look_up(ConnectionIo& io, const std::string& host) {
  Resolution resolution;
  if (const auto address = IpAddress::parse(host)) {
    resolution.addresses.push_back(*address);
    co_return resolution;
  }
  const WakerRegistration registration(shared_->waiting, io.waker);
  const auto deadline = Clock::now() + kLookUpTimeout;
  std::shared_ptr<LookUp> pending = join_or_start(host);
  while (!(pending && pending->addresses) && Clock::now() < deadline) {
    co_await io.wait(deadline);
    if (!pending) pending = join_or_start(host);
  }
  if (!pending) throw std::runtime_error("the sandbox's other name look-ups did not end in time");
  if (pending->addresses) {
    resolution.addresses = *pending->addresses;
  } else {
    resolution.failure = "the look-up of its name did not end in time";
  }
  co_return resolution;
}

}  // namespace sandhost::detail
