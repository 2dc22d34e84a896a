#include "proxy/connection.hpp"

#include <algorithm>
#include <exception>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>

#include "base/strings.hpp"
#include "proxy/connection_io.hpp"
#include "proxy/http_message.hpp"
#include "proxy/request_filter.hpp"
#include "proxy/upstream.hpp"

namespace sandhost::detail {
namespace {

// A sandbox's further connections wait in the backlog of the guest's listening socket.
constexpr unsigned kMaxConnections = 64;
// A path or a reason is cut to this length in a denial and in a status line.
constexpr size_t kMaxShownBytes = 1024;
// A program that sends nothing into its tunnel for this long may be waiting for the server to speak
// first, so the proxy then connects to the server.
constexpr Duration kFirstByteTimeout = 1s;
// Every TLS connection begins with this byte.
constexpr char kTlsHandshake = 0x16;

bool looks_like_http(std::string_view bytes) {
  const size_t end = bytes.find_first_not_of("ABCDEFGHIJKLMNOPQRSTUVWXYZ");
  return end != std::string::npos && end >= 3 &&
         (bytes.substr(end, 2) == " /" || bytes.substr(end, 5) == " http");
}

// Serves one connection from a sandbox: its CONNECT, if it has one, and then each of its requests.
class ProxyConnection {
 public:
  explicit ProxyConnection(SandboxEgress& egress)
      : proxy_(*egress.proxy),
        egress_(egress),
        io_(proxy_.runtime().loop, *egress.link),
        upstream_(proxy_, *egress.resolver, io_) {}

  // Waits for the guest to hand over a connection. Returns false if the sandbox went away first.
  Task<bool> accept() {
    while (!io_.guest.binaries && !io_.guest.is_gone()) co_await io_.waker.sleep_until(kNever);
    co_return io_.guest.binaries.has_value();
  }

  // Serves the connection to its end. A failure is answered with 400 or 502 if that is still
  // possible.
  Task<> run() {
    HttpHead failure;
    try {
      for (bool has_more = true; has_more;) has_more = co_await serve_request();
    } catch (const std::runtime_error& error) {
      const bool is_malformed = !is_forwarding_ && (dynamic_cast<const BadMessage*>(&error) ||
                                                    dynamic_cast<const BadTarget*>(&error));
      failure = {.status = is_malformed ? 400U : 502U, .reason = error.what()};
    }
    upstream_.close();
    try {
      if (failure.status && !has_answered_) {
        co_await answer(failure.status, (failure.status == 400 ? "the request is not valid: "
                                                               : "the server cannot be reached: ") +
                                            failure.reason);
      }
      client_.stream->end_writing();
      co_await io_.drain();
    } catch (const std::runtime_error&) {  // NOLINT(bugprone-empty-catch): the program has gone
    }
  }

 private:
  // Serves one request, and returns whether another may follow on this connection.
  Task<bool> serve_request() {
    has_answered_ = is_forwarding_ = false;
    if (client_.buffer.empty()) {
      const bool has_more = co_await io_.read_more(client_, kIdleTimeout);
      if (!has_more) co_return false;
    }
    HttpReader reader(HttpReader::MessageKind::request);
    co_await io_.read_head(client_, reader);
    job_ = io_.guest.job;
    HttpHead& request = reader.head();
    if (request.method == "CONNECT" && !tunnel_) co_return co_await open_tunnel(request);

    const BackendConfig& backend = proxy_.backend();
    FilteredRequest filtered =
        filter_request(*backend.policy, backend.credentials, *io_.guest.binaries, tunnel_, request);
    if (filtered.verdict.is_allowed && !backend.credentials.empty()) {
      const Strings secrets = co_await proxy_.secrets().read_for(filtered.origin.destination, io_);
      apply_credentials(backend.credentials, secrets, request, filtered);
    }
    is_forwarding_ = true;
    co_await admit(filtered, request.method);
    if (filtered.verdict.is_allowed) co_return co_await forward(reader, filtered.scrubber);
    co_await deny(filtered.verdict);
    co_return false;
  }

  // Checks the server's addresses, records the decision, and only then connects. Either of the
  // first two steps can turn the verdict into a denial. If neither does, the upstream is ready
  // afterwards.
  Task<> admit(FilteredRequest& filtered, std::string_view method) {
    Verdict& verdict = filtered.verdict;
    const bool must_connect = verdict.is_allowed && !upstream_.is_reusable_for(filtered.origin);
    std::exception_ptr failure;
    try {
      if (must_connect) {
        Verdict for_addresses = co_await upstream_.resolve(filtered.origin, filtered.grant);
        if (!for_addresses.is_allowed) verdict = std::move(for_addresses);
      }
    } catch (const std::runtime_error&) {
      // The name has already gone to a DNS server, so the request is recorded before it fails.
      failure = std::current_exception();
    }
    const Destination& destination = filtered.origin.destination;
    std::string audit_failure = co_await record(verdict, destination, method, filtered.path);
    if (!audit_failure.empty() && verdict.is_allowed) {
      verdict = {.reason = std::move(audit_failure)};
      co_await record(verdict, destination, method, filtered.path);
    }
    if (!verdict.is_allowed) co_return;
    if (failure) std::rethrow_exception(failure);
    if (must_connect) co_await upstream_.connect();
  }

  // Handles a CONNECT. Returns true if the tunnel carries HTTP requests, which the caller then
  // serves. Any other tunnel is relayed here until it ends.
  Task<bool> open_tunnel(const HttpHead& request) {
    HttpOrigin tunnel{Destination::parse(request.target, 0)};
    // An earlier request on this connection may have left another server connected.
    upstream_.close();
    const Grant grant = proxy_.backend().policy->grant(*io_.guest.binaries, tunnel.destination);
    if (!grant.verdict.is_allowed) {
      co_await record(grant.verdict, tunnel.destination, request.method, "");
      co_await deny(grant.verdict);
      co_return false;
    }
    if (grant.is_opaque()) {
      co_await relay_tunnel(tunnel, grant);
      co_return false;
    }
    co_await confirm_tunnel();
    const bool has_bytes = co_await begin_reading_tunnel(tunnel, grant);
    if (!has_bytes) co_return false;
    tunnel_ = tunnel;
    if (grant.has_rules() || looks_like_http(client_.buffer.bytes())) co_return true;
    co_await relay_tunnel(tunnel, grant);
    co_return false;
  }

  Task<> confirm_tunnel() {
    co_await io_.write(*client_.stream, kEstablished);
    has_answered_ = true;
  }

  // Connects to the server unless that is denied, and passes bytes both ways without reading them.
  Task<> relay_tunnel(const HttpOrigin& tunnel, const Grant& grant) {
    const bool is_connected = co_await connect_tunnel(tunnel, grant);
    if (!is_connected) co_return;
    if (!has_answered_) co_await confirm_tunnel();
    Scrubber none;
    co_await io_.splice(client_, upstream_.server(), none);
  }

  // Waits for a tunnel's first plain bytes, and terminates TLS if the program starts it. Returns
  // false if the tunnel ended or was denied first.
  Task<bool> begin_reading_tunnel(HttpOrigin& tunnel, const Grant& grant) {
    const bool has_bytes = co_await wait_for_first_bytes(tunnel, grant);
    if (!has_bytes || !client_.buffer.bytes().starts_with(kTlsHandshake)) co_return has_bytes;
    io_.guest.unread(client_.buffer.bytes());
    client_tls_ = proxy_.tls().accept(tunnel.destination.host, io_.guest);
    client_ = {client_tls_.get()};
    tunnel.is_secure = true;
    upstream_.close();
    co_return co_await wait_for_first_bytes(tunnel, grant);
  }

  // Waits until the program or the server speaks, and returns false if the tunnel ended or was
  // denied first. A silent program may only be slow, so its bytes still decide how the tunnel is
  // served.
  Task<bool> wait_for_first_bytes(const HttpOrigin& tunnel, const Grant& grant) {
    if (!client_.buffer.empty()) co_return true;
    const bool has_bytes =
        co_await io_.read_more(client_, grant.has_rules() ? kIdleTimeout : kFirstByteTimeout);
    if (has_bytes || grant.has_rules() || client_.stream->has_ended()) co_return has_bytes;
    const bool is_connected = co_await connect_tunnel(tunnel, grant);
    if (is_connected) co_await io_.read_either(client_, upstream_.server());
    co_return is_connected;
  }

  // Connects a tunnel to its server, unless that has been done. Returns false if it was denied.
  Task<bool> connect_tunnel(const HttpOrigin& tunnel, const Grant& grant) {
    if (upstream_.is_connected()) co_return true;
    is_forwarding_ = true;
    FilteredRequest filtered{.verdict = grant.verdict, .origin = tunnel, .grant = grant};
    co_await admit(filtered, "CONNECT");
    if (!filtered.verdict.is_allowed && !has_answered_) co_await deny(filtered.verdict);
    co_return filtered.verdict.is_allowed;
  }

  // Sends a request and its body, and returns whether the server took all of it. A server may
  // answer and close before it has read the body, and that answer is still forwarded.
  Task<bool> send_request(HttpReader& reader) {
    HttpHead request = reader.head();
    request.keeps_alive = true;
    if (lower_case(request.field("expect")) == "100-continue")
      co_await io_.write(*client_.stream, "HTTP/1.1 100 Continue\r\n\r\n");
    request.remove("expect");
    const std::string text = request.text();
    co_await io_.write(*upstream_.server().stream, text);
    try {
      Scrubber none;
      co_await io_.copy_body(client_, reader, *upstream_.server().stream, request.is_chunked, none);
    } catch (const BadMessage&) {
      is_forwarding_ = false;
      throw;
    } catch (const std::runtime_error&) {
      co_return false;
    }
    co_return true;
  }

  // Sends a request to the server and its response to the sandbox. Returns whether another request
  // may follow.
  Task<bool> forward(HttpReader& request_reader, Scrubber& scrubber) {
    const bool was_sent = co_await send_request(request_reader);
    const HttpHead& request = request_reader.head();
    std::optional<HttpReader> reader;
    do {
      reader.emplace(request.method == "HEAD" ? HttpReader::MessageKind::response_without_body
                                              : HttpReader::MessageKind::response);
      co_await io_.read_head(upstream_.server(), *reader);
    } while (reader->head().status / 100 == 1 && reader->head().status != kSwitchingProtocols);

    HttpHead response = reader->head();
    const bool is_switching = response.status == kSwitchingProtocols;
    if (is_switching && !(request.is_websocket && response.is_websocket))
      throw std::runtime_error("it switched protocols unasked");
    response.is_websocket = is_switching;
    // Alt-Svc would invite the program to try another port or protocol, which cannot be reached.
    response.remove("alt-svc");
    response.is_chunked = !reader->is_done() && !response.length && !request.is_http_1_0;
    response.keeps_alive = was_sent && request.keeps_alive && !request.is_http_1_0;
    std::string text = response.text();
    scrubber.scrub(text);
    has_answered_ = true;
    co_await io_.write(*client_.stream, text);
    if (is_switching) {
      co_await io_.splice(client_, upstream_.server(), scrubber);
      co_return false;
    }
    co_await io_.copy_body(upstream_.server(), *reader, *client_.stream, response.is_chunked,
                           scrubber);
    if (!reader->head().keeps_alive) upstream_.close();
    co_return response.keeps_alive;
  }

  Task<> deny(const Verdict& verdict) {
    co_await answer(403, "denied by policy: " + verdict.reason);
  }

  // Sends the proxy's own error response. The reason goes in the status line as well as the body,
  // because most programs show only that line of a refused CONNECT.
  Task<> answer(unsigned status, std::string why) {
    std::ranges::replace_if(why, [](unsigned char c) { return c < ' ' || c > '~'; }, '?');
    const std::string body = "sandhost: " + why + "\n";
    const HttpHead head{.status = status,
                        .reason = why.substr(0, kMaxShownBytes),
                        .fields = {{"Content-Type", "text/plain"}},
                        .keeps_alive = false,
                        .length = body.size()};
    const std::string text = head.text() + body;
    has_answered_ = true;
    co_await io_.write(*client_.stream, text);
  }

  // Reports a decision to the job that made the request and to the audit log. Returns why the log
  // could not take the line, or an empty string.
  Task<std::string> record(const Verdict& verdict, const Destination& destination,
                           std::string_view method, std::string_view path) {
    const Strings& binaries = *io_.guest.binaries;
    const Denial what{binaries.empty() ? "" : binaries[0],
                      destination.host,
                      destination.port,
                      std::string(method.substr(0, 32)),
                      std::string(path.substr(0, kMaxShownBytes)),
                      verdict.reason};
    if (!verdict.is_allowed) egress_.attribution.add_denial(job_, what);
    const char* decision = !verdict.is_allowed ? "deny" : verdict.is_audited ? "audit" : "allow";
    co_return co_await proxy_.runtime().audit.record_request(egress_.attribution.origin_of(job_),
                                                             what, decision, verdict.rule);
  }

  static constexpr unsigned kSwitchingProtocols = 101;
  static constexpr Duration kIdleTimeout = 2min;
  static constexpr std::string_view kEstablished = "HTTP/1.1 200 Connection established\r\n\r\n";

  Proxy& proxy_;
  SandboxEgress& egress_;
  ConnectionIo io_;
  std::unique_ptr<ByteStream> client_tls_;
  // The stream from the sandbox: the guest's, or the TLS on top of it.
  BufferedStream client_{&io_.guest};
  Upstream upstream_;
  // The server that the connection's CONNECT named.
  std::optional<HttpOrigin> tunnel_;
  // The channel of the run or command that made the current request.
  uint32_t job_ = 0;
  // Whether the current request has been parsed, so that a malformed message is the server's.
  bool is_forwarding_ = false;
  // Whether a response to the current request has begun, so that no error response can follow.
  bool has_answered_ = false;
};

Task<> serve_connection(std::shared_ptr<SandboxEgress> egress) {
  ProxyConnection connection(*egress);
  const bool is_accepted = co_await connection.accept();
  if (is_accepted) {
    egress->is_accepting = false;
    ++egress->connection_count;
    accept_next_connection(egress);
    co_await connection.run();
    --egress->connection_count;
    accept_next_connection(egress);
  }
  if (egress->link->is_open()) co_return;
  // The sandbox has gone, so no later result will carry these warnings.
  for (const std::string& warning : egress->attribution.take_background_warnings())
    egress->proxy->runtime().log(LogLevel::warning, "{}", warning);
}

}  // namespace

void accept_next_connection(const std::shared_ptr<SandboxEgress>& egress) {
  if (egress->is_accepting || egress->connection_count >= kMaxConnections ||
      !egress->link->is_open())
    return;
  egress->is_accepting = true;
  egress->proxy->runtime().spawn(serve_connection(egress));
}

}  // namespace sandhost::detail
