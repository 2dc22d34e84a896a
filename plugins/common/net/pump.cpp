#include "common/net/pump.hpp"

#include <sys/socket.h>

#include <boost/asio/write.hpp>

#include <tuple>

namespace sandhost::bundled {

RelayLoop::~RelayLoop() {
  work_.reset();
  thread_.join();
}

void Pump::start() {
  read_host();
  read_engine();
}

void Pump::close() {
  if (!is_open_.exchange(false)) return;
  // Closing alone would not end the stream if a fork of the embedder holds a copy of the fd.
  ::shutdown(host_.native_handle(), SHUT_RDWR);
  boost::system::error_code ignored;
  std::ignore = host_.close(ignored);
  close_engine();
  exited_.set_value(has_exit_status_);
}

void Pump::deliver(Output kind, std::string_view bytes) {
  has_exit_status_ |= kind == Output::exit_status && !bytes.empty();
  has_standard_output_ |= kind == Output::standard_output && !bytes.empty();
  if (kind != Output::standard_output && has_standard_output_) bytes = {};
  // If the host has closed its end, the output is dropped, and reading goes on to the exit status.
  boost::asio::async_write(
      host_, boost::asio::buffer(bytes),
      [self = shared_from_this()](boost::system::error_code, size_t) { self->read_engine(); });
}

void Pump::read_host() {
  host_.async_read_some(
      boost::asio::buffer(input_) + 1,
      [this, self = shared_from_this()](boost::system::error_code error, size_t count) {
        if (is_open_) error ? end_input() : write_engine(std::span(input_).first(count + 1));
      });
}

}  // namespace sandhost::bundled
