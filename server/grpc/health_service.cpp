#include "grpc/health_service.hpp"

#include <utility>

namespace sandhost::server {
namespace {

constexpr size_t kMaxWatches = 16384;

}  // namespace

void HealthService::WatchRpc::send_status(Response::ServingStatus status) {
  if (is_over()) return;
  if (status_tag_.is_pending()) {
    next_status_ = status;
    return;
  }
  Response response;
  response.set_status(status);
  stream.Write(response, status_tag_.arm([this, self = shared_from_this()](bool /*ok*/) {
    if (const auto next = std::exchange(next_status_, std::nullopt)) send_status(*next);
  }));
}

HealthService::Response::ServingStatus HealthService::status_of(const std::string& service) const {
  if (!service.empty() && service != "sandhost.v1.Sandhost") return Response::SERVICE_UNKNOWN;
  return is_serving_ ? Response::SERVING : Response::NOT_SERVING;
}

void HealthService::check(CheckRpc& rpc) const {
  Response response;
  response.set_status(status_of(rpc.request.service()));
  if (response.status() != Response::SERVICE_UNKNOWN) return rpc.reply(response);
  rpc.refuse(
      Error(ErrorCode::unknown_service, "ask about sandhost.v1.Sandhost, or name no service"));
}

void HealthService::watch(const std::shared_ptr<WatchRpc>& rpc) {
  if (rpc->is_over()) return;
  if (watches_.size() >= kMaxWatches) {
    return rpc->refuse(Error(ErrorCode::too_many_calls, "too many are watching; use Check"));
  }
  rpc->on_done = [this, place = watches_.insert(watches_.end(), rpc)] { watches_.erase(place); };
  rpc->send_status(status_of(rpc->request.service()));
}

void HealthService::stop_serving() {
  if (!std::exchange(is_serving_, false)) return;
  for (const auto& rpc : watches_) {
    if (status_of(rpc->request.service()) == Response::NOT_SERVING) {
      rpc->send_status(Response::NOT_SERVING);
    }
  }
}

}  // namespace sandhost::server
