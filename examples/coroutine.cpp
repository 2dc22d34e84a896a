// Awaits a run from a Boost.Asio coroutine.
#include <sandhost/asio.hpp>

#include <boost/asio/co_spawn.hpp>
#include <boost/asio/detached.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/use_awaitable.hpp>
#include <iostream>

namespace asio = boost::asio;

static asio::awaitable<void> answer(const sandhost::Host& host) {
  const auto executor = co_await asio::this_coro::executor;
  const sandhost::Request request{.code = "print(6*7)"};
  const auto result = co_await sandhost::async_run(executor, host, request, asio::use_awaitable);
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
