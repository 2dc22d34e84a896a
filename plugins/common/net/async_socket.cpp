#include "common/net/async_socket.hpp"

#include <sys/socket.h>

#include <boost/asio/post.hpp>

#include <utility>

namespace sandhost::bundled {

void AsyncSocket::close() {
  ::shutdown(socket_.fd(), SHUT_RDWR);
}

void AsyncSocket::run_when_ready(std::function<Socket::IoResult()> operation, Completion done) {
  using boost::system::error_code;
  const Socket::IoResult result = operation();
  if (!result.wait_events) {
    const error_code error = result.count ? error_code() : boost::asio::error::eof;
    boost::asio::post(get_executor(),
                      [done = std::move(done), error, result] { done(error, result.count); });
    return;
  }
  readiness_.async_wait(
      result.wait_events == POLLIN ? Descriptor::wait_read : Descriptor::wait_write,
      [this, operation = std::move(operation), done = std::move(done)](error_code error) {
        error ? done(error, 0) : run_when_ready(operation, done);
      });
}

}  // namespace sandhost::bundled
