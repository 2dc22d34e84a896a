#include "readiness.hpp"

namespace sandhost::server {
namespace {

constexpr size_t kMostWatches = 16384;

}  // namespace

void Readiness::Watch::tell(Response::ServingStatus status) {
  if (is_over()) return;
  if (told_.is_pending()) {
    untold_ = status;
    return;
  }
  Response response;
  response.set_status(status);
  wire.Write(response, told_.on([this, self = shared_from_this()](bool /*ok*/) {
    if (const auto next = std::exchange(untold_, std::nullopt)) tell(*next);
  }));
}

Readiness::Response::ServingStatus Readiness::status_of(const std::string& service) const {
  if (!service.empty() && service != "sandhost.v1.Sandhost") return Response::SERVICE_UNKNOWN;
  return is_serving_ ? Response::SERVING : Response::NOT_SERVING;
}

void Readiness::check(Check& call) const {
  Response response;
  response.set_status(status_of(call.request.service()));
  if (response.status() != Response::SERVICE_UNKNOWN) return call.reply(response);
  call.refuse(Error("UnknownService", "ask about sandhost.v1.Sandhost, or name no service"));
}

void Readiness::watch(const std::shared_ptr<Watch>& call) {
  if (call->is_over()) return;
  if (watches_.size() >= kMostWatches) {
    return call->refuse(Error("TooManyCalls", "too many are watching; use Check"));
  }
  call->on_done = [this, place = watches_.insert(watches_.end(), call)] { watches_.erase(place); };
  call->tell(status_of(call->request.service()));
}

void Readiness::stop_serving() {
  if (!std::exchange(is_serving_, false)) return;
  for (const auto& call : watches_) {
    if (status_of(call->request.service()) == Response::NOT_SERVING)
      call->tell(Response::NOT_SERVING);
  }
}

}  // namespace sandhost::server
