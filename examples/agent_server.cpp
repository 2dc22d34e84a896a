// An HTTP server that gives each user of each client a session, on one Boost.Asio thread.
//
//   usage: agent-server ADDRESS PORT CLIENTS [CONFIG]
//
// Each line of the file CLIENTS has a token and a client, such as: SECRET {"name": "acme"}
// docs/agent-server.md describes the requests.
#include <sandhost/asio.hpp>
#include <sandhost/text.hpp>

#include <boost/asio/as_tuple.hpp>
#include <boost/asio/co_spawn.hpp>
#include <boost/asio/deferred.hpp>
#include <boost/asio/experimental/awaitable_operators.hpp>
#include <boost/asio/experimental/parallel_group.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/signal_set.hpp>
#include <boost/asio/thread_pool.hpp>
#include <boost/beast/core/flat_buffer.hpp>
#include <boost/beast/core/tcp_stream.hpp>
#include <boost/beast/http.hpp>
#include <boost/url/parse.hpp>

#include <algorithm>
#include <array>
#include <csignal>
#include <fstream>
#include <iostream>
#include <list>
#include <map>
#include <sstream>

namespace {

namespace asio = boost::asio;
namespace beast = boost::beast;
namespace http = beast::http;
using namespace asio::experimental::awaitable_operators;
using namespace std::chrono_literals;
using asio::awaitable;
using asio::use_awaitable;
using asio::ip::tcp;
using sandhost::Error;
using sandhost::ErrorCode;

using ClientPtr = std::shared_ptr<const sandhost::Client>;
using HttpRequest = http::request<http::string_body>;

constexpr size_t kMaxConnections = 512;
constexpr size_t kMaxBodyBytes = size_t{1} << 20;
constexpr size_t kMinTokenLength = 16;
// A peer has this long to send its request, and then to take each piece of the answer.
constexpr auto kPeerTimeout = 30s;
// At a stop, requests have this long to finish.
constexpr auto kDrainTimeout = 10s;
// A peer has this long to take the news that its request was cancelled, or could not be read.
constexpr auto kFarewellTimeout = 2s;

// Writing to standard error can block, so a thread of its own does that.
class Log {
 public:
  ~Log() { thread_.join(); }
  void operator()(std::string line) {
    asio::post(thread_, [line = std::move(line)] { std::cerr << line + '\n'; });
  }

 private:
  asio::thread_pool thread_{1};
};

struct Account {
  std::string token;
  ClientPtr client;
};
// Maps a client's name to its account.
using Accounts = std::map<std::string, Account>;

void add_account(Accounts& accounts, const std::string& line) {
  std::string token;
  std::string json;
  std::getline(std::istringstream(line) >> token, json);
  if (token.empty()) return;
  if (token.size() < kMinTokenLength)
    throw std::runtime_error("a line must begin with a token of 16 characters or more");
  const auto client = std::make_shared<const sandhost::Client>(sandhost::parse_client(json));
  const auto is_twin = [&](const auto& entry) { return entry.second.token == token; };
  if (accounts.contains(client->name) || std::ranges::any_of(accounts, is_twin))
    throw std::runtime_error("an earlier line has the same name or token");
  accounts[client->name] = {token, client};
}

// This blocks, so the event loop must not call it.
Accounts read_accounts(const std::string& path) {
  std::ifstream file(path);
  Accounts accounts;
  std::string line;
  for (int number = 1; std::getline(file, line); ++number) {
    try {
      add_account(accounts, line);
    } catch (const std::runtime_error& error) {
      throw std::runtime_error(path + ':' + std::to_string(number) + ": " + error.what());
    }
  }
  if (!file.eof()) throw std::system_error(errno, std::generic_category(), path);
  return accounts;
}

// The time that this takes does not show how much of a guess was right.
bool is_same_secret(std::string_view guess, std::string_view secret) {
  if (guess.size() != secret.size()) return false;
  int difference = 0;
  for (size_t i = 0; i < secret.size(); ++i) difference |= guess[i] ^ secret[i];
  return difference == 0;
}

http::status http_status_of(const Error& error) {
  using enum sandhost::GrpcCode;
  if (error.code() == ErrorCode::not_found) return http::status::not_found;
  if (error.code() == ErrorCode::too_large) return http::status::payload_too_large;
  if (error.code() == ErrorCode::host_closed) return http::status::service_unavailable;
  switch (sandhost::error_info(error.code()).grpc) {
    case unauthenticated: return http::status::unauthorized;
    case permission_denied: return http::status::forbidden;
    case not_found: return http::status::not_found;
    case failed_precondition: return http::status::conflict;
    case resource_exhausted: return http::status::too_many_requests;
    case cancelled:
    case unavailable: return http::status::service_unavailable;
    default: return http::status::bad_request;
  }
}

// One request and its answer. A connection carries no second request.
class Connection {
 public:
  explicit Connection(tcp::socket socket) : stream_(std::move(socket)) {}

  bool has_request() const { return has_request_; }
  bool has_begun_answer() const { return has_begun_answer_; }
  void close() { stream_.close(); }

  awaitable<HttpRequest> read_request() {
    beast::flat_buffer buffer;
    http::request_parser<http::string_body> parser;
    parser.body_limit(kMaxBodyBytes);
    stream_.expires_after(kPeerTimeout);
    const auto [error, size] =
        co_await http::async_read(stream_, buffer, parser, asio::as_tuple(use_awaitable));
    if (error == http::error::body_limit)
      throw Error(ErrorCode::too_large, "a request's body may be at most 1 MiB");
    if (error) throw Error(ErrorCode::bad_request, "cannot read the request: " + error.message());
    has_request_ = true;
    co_return parser.release();
  }

  // Only a read shows that the peer has gone while there is nothing to write to it.
  awaitable<void> wait_for_hangup() {
    std::array<char, 4096> ignored{};
    for (boost::system::error_code error; !error;) {
      std::tie(error, std::ignore) = co_await stream_.socket().async_read_some(
          asio::buffer(ignored), asio::as_tuple(use_awaitable));
    }
  }

  // Closing a socket that has unread bytes resets it, and the peer could then miss the answer.
  awaitable<void> linger() {
    stream_.socket().shutdown(tcp::socket::shutdown_send);
    asio::steady_timer limit(stream_.get_executor(), kFarewellTimeout);
    co_await (wait_for_hangup() || limit.async_wait(use_awaitable));
  }

  awaitable<void> send_json(http::status status, std::string json) {
    co_await begin_answer(status, "application/json");
    co_await send(json + '\n');
    co_await end_answer();
  }

  awaitable<void> begin_answer(http::status status, const char* content_type) {
    http::response<http::empty_body> head(status, 11);
    head.set(http::field::content_type, content_type);
    if (status == http::status::unauthorized) head.set(http::field::www_authenticate, "Bearer");
    head.keep_alive(false);
    head.chunked(true);
    http::response_serializer<http::empty_body> serializer(head);
    has_begun_answer_ = true;
    stream_.expires_after(kPeerTimeout);
    co_await http::async_write_header(stream_, serializer, use_awaitable);
  }

  awaitable<void> send(std::string piece) {
    stream_.expires_after(kPeerTimeout);
    co_await asio::async_write(stream_, http::make_chunk(asio::buffer(piece)), use_awaitable);
  }

  // A chunk of no bytes ends an answer, so a peer can tell one that was cut off.
  awaitable<void> end_answer() { return send(""); }

 private:
  beast::tcp_stream stream_;
  bool has_request_ = false;
  bool has_begun_answer_ = false;
};

// Streams a cell's output as lines of JSON, and then its result. The next chunk is read only once
// the peer has taken the last, so a slow peer pauses the code. If this coroutine ends early,
// destroying the Operation interrupts the cell.
awaitable<void> run_cell(Connection& peer, const sandhost::Session& session, std::string json) {
  sandhost::Operation cell =
      session.start(sandhost::parse_request(json),
                    {.output = true, .output_only = true, .whole_characters = true});
  while (const auto chunk = co_await cell.async_read(use_awaitable)) {
    if (!peer.has_begun_answer())
      co_await peer.begin_answer(http::status::ok, "application/x-ndjson");
    co_await peer.send(to_json(*chunk) + '\n');
  }
  const sandhost::Result result = co_await std::move(cell).async_wait(use_awaitable);
  if (!peer.has_begun_answer()) {
    if (result.status == sandhost::Status::rejected ||
        result.status == sandhost::Status::unavailable)
      sandhost::require_ok(result);
    co_await peer.begin_answer(http::status::ok, "application/x-ndjson");
  }
  co_await peer.send("{\"result\":" + to_json(result, sandhost::Bytes::omit) + "}\n");
  co_await peer.end_answer();
}

// Streams a file, so that a large one is never in memory whole.
awaitable<void> send_file(Connection& peer, const sandhost::Session& session, std::string path) {
  sandhost::Operation reading =
      session.start(sandhost::ReadFile{.path = std::move(path)}, {.output = true});
  while (const auto chunk = co_await reading.async_read(use_awaitable)) {
    if (!peer.has_begun_answer())
      co_await peer.begin_answer(http::status::ok, "application/octet-stream");
    co_await peer.send(chunk->data);
  }
  sandhost::require_ok(co_await reading.async_wait(use_awaitable));
  if (!peer.has_begun_answer())
    co_await peer.begin_answer(http::status::ok, "application/octet-stream");
  co_await peer.end_answer();
}

class Server {
 public:
  Server(asio::io_context& context, const tcp::endpoint& address, const sandhost::Host& host,
         std::string accounts_path, Log& log)
      : host_(host),
        log_(log),
        accounts_path_(std::move(accounts_path)),
        accounts_(read_accounts(accounts_path_)),
        signals_(context, SIGHUP, SIGINT, SIGTERM),
        acceptor_(context, address),
        all_gone_(context) {}

  // Serves until SIGINT or SIGTERM.
  awaitable<void> run() {
    log_("listening on port " + std::to_string(acceptor_.local_endpoint().port()));
    co_await (accept_connections() || reload_until_stopped());
    log_("stopping");
    acceptor_.close();
    for (Connection& each : connections_) {
      if (!each.has_request()) each.close();
    }
    // A second signal cuts the wait short.
    co_await (wait_for_connections(kDrainTimeout) || signals_.async_wait(use_awaitable));
    co_await host_.async_close(use_awaitable);
    co_await wait_for_connections(kFarewellTimeout);
    for (Connection& each : connections_) each.close();
    log_("stopped");
  }

 private:
  awaitable<void> accept_connections() {
    asio::steady_timer pause(acceptor_.get_executor());
    for (;;) {
      boost::system::error_code error;
      if (connections_.size() < kMaxConnections) {
        tcp::socket socket(acceptor_.get_executor());
        std::tie(error) = co_await acceptor_.async_accept(socket, asio::as_tuple(use_awaitable));
        if (!error) {
          start_serving(std::move(socket));
          continue;
        }
      }
      // Further peers wait in the kernel's queue until there is room, or an fd, for them.
      pause.expires_after(100ms);
      co_await pause.async_wait(use_awaitable);
    }
  }

  void start_serving(tcp::socket socket) {
    const auto peer = connections_.emplace(connections_.end(), std::move(socket));
    asio::co_spawn(acceptor_.get_executor(), serve(*peer), [this, peer](const std::exception_ptr&) {
      connections_.erase(peer);
      if (connections_.empty()) all_gone_.cancel();
    });
  }

  awaitable<void> wait_for_connections(std::chrono::seconds timeout) {
    if (connections_.empty()) co_return;
    all_gone_.expires_after(timeout);
    co_await all_gone_.async_wait(asio::as_tuple(use_awaitable));
  }

  // Any exception other than an Error means that the connection has failed, and only closes it.
  awaitable<void> serve(Connection& peer) {
    std::optional<Error> refusal;
    try {
      const HttpRequest request = co_await peer.read_request();
      // Whichever of the two ends first, even by throwing, cancels the other.
      const auto executor = co_await asio::this_coro::executor;
      const auto [order, failure, unused] =
          co_await asio::experimental::make_parallel_group(
              asio::co_spawn(executor, answer(peer, request), asio::deferred),
              asio::co_spawn(executor, peer.wait_for_hangup(), asio::deferred))
              .async_wait(asio::experimental::wait_for_one(), use_awaitable);
      if (failure) std::rethrow_exception(failure);
    } catch (const Error& error) {
      refusal = error;
    }
    if (refusal && !peer.has_begun_answer()) {
      co_await peer.send_json(http_status_of(*refusal),
                              "{\"error\":" + to_json(refusal->failure()) + '}');
      if (!peer.has_request()) co_await peer.linger();
    }
  }

  ClientPtr authenticate(const HttpRequest& request) const {
    for (const auto& [name, account] : accounts_) {
      if (is_same_secret(request[http::field::authorization], "Bearer " + account.token))
        return account.client;
    }
    throw Error(ErrorCode::unauthenticated, "send a client's token as `Authorization: Bearer`");
  }

  awaitable<void> answer(Connection& peer, const HttpRequest& request) {
    const ClientPtr client = authenticate(request);
    const auto url = boost::urls::parse_origin_form(request.target());
    if (!url) throw Error(ErrorCode::bad_request, "the request's path is not valid");
    const auto segments = url->segments();
    const std::vector<std::string> path(segments.begin(), segments.end());
    const http::verb method = request.method();

    if (method == http::verb::get && url->path() == "/load") {
      if (!client->admin) throw Error(ErrorCode::forbidden, "only an `admin` may see the load");
      const sandhost::Load load = co_await host_.async_load(use_awaitable);
      co_return co_await peer.send_json(http::status::ok, to_json(load));
    }
    if (path.size() >= 2 && path[0] == "users") {
      // The host keeps the sessions, so the server needs no table of them.
      const sandhost::Session session = host_.named_session(path[1], client);
      if (method == http::verb::post && path.size() == 3 && path[2] == "run")
        co_return co_await run_cell(peer, session, request.body());
      if (method == http::verb::get && path.size() > 3 && path[2] == "files") {
        std::string file = path[3];
        for (size_t i = 4; i < path.size(); ++i) file += '/' + path[i];
        co_return co_await send_file(peer, session, file);
      }
      if (method == http::verb::delete_ && path.size() == 2) {
        co_await session.async_close(use_awaitable);
        co_return co_await peer.send_json(http::status::ok, "{}");
      }
    }
    throw Error(ErrorCode::not_found,
                "try POST /users/USER/run, GET /users/USER/files/PATH, DELETE /users/USER or GET "
                "/load");
  }

  awaitable<void> reload_until_stopped() {
    for (;;) {
      const int number = co_await signals_.async_wait(use_awaitable);
      if (number != SIGHUP) co_return;
      try {
        co_await reload();
        log_("reloaded");
      } catch (const std::exception& error) {
        log_(std::string("kept the old config and clients: ") + error.what());
      }
    }
  }

  // Nothing changes unless both the clients and the config are valid.
  awaitable<void> reload() {
    const auto read = [this]() -> awaitable<Accounts> { co_return read_accounts(accounts_path_); };
    Accounts fresh = co_await asio::co_spawn(reader_, read, use_awaitable);
    co_await host_.async_reload(use_awaitable);
    for (const auto& [name, account] : accounts_) {
      if (const auto kept = fresh.find(name); kept != fresh.end()) {
        host_.update_client(kept->second.client);
      } else {
        host_.remove_client(name);
      }
    }
    accounts_ = std::move(fresh);
  }

  const sandhost::Host& host_;
  Log& log_;
  const std::string accounts_path_;
  Accounts accounts_;
  asio::thread_pool reader_{1};
  asio::signal_set signals_;
  tcp::acceptor acceptor_;
  std::list<Connection> connections_;
  // The last connection to end cancels this timer.
  asio::steady_timer all_gone_;
};

tcp::endpoint parse_address(const std::string& address, const std::string& port) {
  asio::io_context context;
  return *tcp::resolver(context).resolve(address, port, tcp::resolver::passive).begin();
}

}  // namespace

int main(int argc, char** argv) try {
  const std::vector<std::string> arguments(argv + 1, argv + argc);
  if (arguments.size() != 3 && arguments.size() != 4) {
    std::cerr << "usage: agent-server ADDRESS PORT CLIENTS [CONFIG]\n";
    return 2;
  }
  Log log;
  const sandhost::Host host(
      {.config_file = arguments.size() == 4 ? arguments[3] : "",
       .log = [&log](sandhost::LogLevel, std::string_view line) { log(std::string(line)); }});
  asio::io_context context;
  Server server(context, parse_address(arguments[0], arguments[1]), host, arguments[2], log);
  asio::co_spawn(context, server.run(), [](const std::exception_ptr& failure) {
    if (failure) std::rethrow_exception(failure);
  });
  context.run();
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
