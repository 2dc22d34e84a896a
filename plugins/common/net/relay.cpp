#include "common/net/relay.hpp"

#include <boost/asio/post.hpp>

#include <utility>

#include "common/net/pump.hpp"

namespace sandhost::bundled {

std::shared_ptr<RelayLoop> start_relay_loop() {
  return std::make_shared<RelayLoop>();
}

Relay::Relay(std::shared_ptr<Pump> pump)
    : pump_(std::move(pump)), exited_(pump_->exited_.get_future()) {}

Relay::~Relay() {
  boost::asio::io_context& context = pump_->context_;
  boost::asio::post(context, [pump = std::move(pump_)] { pump->close(); });
}

bool Relay::is_open() const {
  return pump_->is_open_;
}

bool Relay::await_exit(Clock::duration at_most) const {
  return exited_.wait_for(at_most) == std::future_status::ready && exited_.get();
}

}  // namespace sandhost::bundled
