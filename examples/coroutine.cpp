// Awaits a session's calls from a Boost.Asio coroutine.
#include <sandhost/asio.hpp>

#include <boost/asio/co_spawn.hpp>
#include <boost/asio/detached.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/use_awaitable.hpp>
#include <iostream>

namespace asio = boost::asio;
using sandhost::OpenSession;
using sandhost::Result;
using sandhost::Session;

static asio::awaitable<void> answer(const sandhost::Host& host) {
  const OpenSession options;
  const Session session = co_await host.async_open_session(options, asio::use_awaitable);
  co_await session.async_write_file("n.txt", "42", asio::use_awaitable);
  const Result result =
      co_await session.async_run("print(open('n.txt').read())", asio::use_awaitable);
  std::cout << to_string(result.status) << ": " << result.out;
}

int main() try {
  const sandhost::Host host;
  asio::io_context context;
  asio::co_spawn(context, answer(host), asio::detached);
  context.run();
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
