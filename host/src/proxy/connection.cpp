#include "proxy/connection.hpp"

#include <algorithm>

#include "proxy/upstream.hpp"

namespace sandhost::detail {
namespace {

// A sandbox's further connections wait in the backlog of the guest's listening socket.
constexpr unsigned kMaxConnections = 64;
constexpr size_t kMaxShownBytes = 1024;
// A program that is silent for this long is waiting for its server to speak first.
constexpr Duration kFirstBytePatience = 1s;
constexpr char kTlsHandshake = 0x16;

bool looks_like_http(std::string_view bytes) {
  const size_t end = bytes.find_first_not_of("ABCDEFGHIJKLMNOPQRSTUVWXYZ");
  return end != std::string::npos && end >= 3 &&
         (bytes.substr(end, 2) == " /" || bytes.substr(end, 5) == " http");
}

class Connection {
 public:
  explicit Connection(SandboxEgress& egress)
      : proxy_(*egress.proxy), egress_(egress), wire_(proxy_.runtime().loop, *egress.link) {}

  Task<bool> accept() {
    while (!wire_.guest.binaries && !wire_.guest.is_gone())
      co_await wire_.waker.sleep_until(kNever);
    co_return wire_.guest.binaries.has_value();
  }

  Task<> run() {
    Head failure;
    try {
      for (bool goes_on = true; goes_on;) goes_on = co_await serve_request();
    } catch (const std::runtime_error& error) {
      const bool is_malformed = !is_forwarding_ && (dynamic_cast<const BadMessage*>(&error) ||
                                                    dynamic_cast<const BadTarget*>(&error));
      failure = {.status = is_malformed ? 400U : 502U, .reason = error.what()};
    }
    server_.close();
    try {
      if (failure.status && !has_answered_) {
        co_await answer(failure.status, (failure.status == 400 ? "the request is not valid: "
                                                               : "the server cannot be reached: ") +
                                            failure.reason);
      }
      client_.stream->end_writing();
      co_await wire_.drain();
    } catch (const std::runtime_error&) {  // NOLINT(bugprone-empty-catch): nobody is left to tell
    }
  }

 private:
  // Returns whether another may follow.
  Task<bool> serve_request() {
    has_answered_ = is_forwarding_ = false;
    if (client_.unused.empty()) {
      const bool has_more = co_await wire_.read_more(client_, kIdlePatience);
      if (!has_more) co_return false;
    }
    MessageReader reader(MessageReader::Kind::request);
    co_await wire_.read_head(client_, reader);
    job_ = wire_.guest.job;
    Head& request = reader.head();
    if (request.method == "CONNECT" && !tunnel_) co_return co_await open_tunnel(request);

    const Config& config = proxy_.config();
    Screened screened =
        screen(*config.policy, config.credentials, *wire_.guest.binaries, tunnel_, request);
    is_forwarding_ = true;
    co_await admit(screened, request.method);
    if (screened.verdict.is_allowed) co_return co_await forward(reader, screened.scrubber);
    co_await deny(screened.verdict);
    co_return false;
  }

  // Vets the server's addresses, records the decision, and only then connects. If the verdict still
  // allows the request, the server is ready for it.
  Task<> admit(Screened& screened, std::string_view method) {
    Verdict& verdict = screened.verdict;
    const bool must_open = verdict.is_allowed && !server_.can_carry(screened.route);
    std::exception_ptr failure;
    try {
      if (must_open) {
        Verdict vetted =
            co_await server_.vet(*egress_.resolver, wire_, screened.route, screened.grant);
        if (!vetted.is_allowed) verdict = std::move(vetted);
      }
    } catch (const std::runtime_error&) {
      failure = std::current_exception();  // The name has left the machine, so it is recorded too.
    }
    const Destination& destination = screened.route.destination;
    std::string audit_failure = co_await record(verdict, destination, method, screened.path);
    if (!audit_failure.empty() && verdict.is_allowed) {
      verdict = {.reason = std::move(audit_failure)};
      co_await record(verdict, destination, method, screened.path);
    }
    if (!verdict.is_allowed) co_return;
    if (failure) std::rethrow_exception(failure);
    if (must_open) co_await server_.open(proxy_, *egress_.resolver, wire_);
  }

  // Returns whether requests follow in it.
  Task<bool> open_tunnel(const Head& request) {
    Tunnel tunnel{Destination::parse(request.target, 0)};
    const Grant grant = proxy_.config().policy->grant(*wire_.guest.binaries, tunnel.destination);
    if (!grant.verdict.is_allowed) {
      co_await record(grant.verdict, tunnel.destination, request.method, "");
      co_await deny(grant.verdict);
      co_return false;
    }
    if (grant.is_opaque()) co_return co_await pass_unread(tunnel, grant, true);
    co_await wire_.write(*client_.stream, kEstablished);
    has_answered_ = true;
    const Duration patience = grant.has_rules() ? kIdlePatience : kFirstBytePatience;
    if (client_.unused.empty()) co_await wire_.read_more(client_, patience);
    if (client_.unused.bytes().starts_with(kTlsHandshake)) {
      wire_.guest.unread(client_.unused.bytes());
      client_tls_ = proxy_.tls().pose_as(tunnel.destination.host, wire_.guest);
      client_ = {client_tls_.get()};
      tunnel.is_secure = true;
      co_await wire_.read_more(client_, patience);
    }
    tunnel_ = tunnel;
    if (grant.has_rules() || looks_like_http(client_.unused.bytes())) co_return true;
    if (client_.stream->has_ended()) co_return false;
    co_return co_await pass_unread(tunnel, grant, false);
  }

  Task<bool> pass_unread(const Tunnel& tunnel, const Grant& grant, bool owes_answer) {
    is_forwarding_ = true;
    Screened screened{.verdict = grant.verdict, .route = tunnel, .grant = grant};
    co_await admit(screened, "CONNECT");
    const Verdict& verdict = screened.verdict;
    if (!verdict.is_allowed) {
      if (owes_answer) co_await deny(verdict);
      co_return false;
    }
    if (owes_answer) co_await wire_.write(*client_.stream, kEstablished);
    has_answered_ = true;
    Scrubber none;
    co_await wire_.splice(client_, server_.side, none);
    co_return false;
  }

  // Returns whether all of it went. A server may answer and close before it has read the body.
  Task<bool> send_request(MessageReader& reader) {
    Head request = reader.head();
    request.keeps_alive = true;
    if (lower_case(request.field("expect")) == "100-continue")
      co_await wire_.write(*client_.stream, "HTTP/1.1 100 Continue\r\n\r\n");
    request.remove("expect");
    const std::string text = request.text();
    co_await wire_.write(*server_.side.stream, text);
    try {
      Scrubber none;
      co_await wire_.pass_body(client_, reader, *server_.side.stream, request.is_chunked, none);
    } catch (const BadMessage&) {
      is_forwarding_ = false;
      throw;
    } catch (const std::runtime_error&) {
      co_return false;
    }
    co_return true;
  }

  Task<bool> forward(MessageReader& asked, Scrubber& scrubber) {
    const bool was_sent = co_await send_request(asked);
    const Head& request = asked.head();
    std::optional<MessageReader> reader;
    do {
      reader.emplace(request.method == "HEAD" ? MessageReader::Kind::response_without_body
                                              : MessageReader::Kind::response);
      co_await wire_.read_head(server_.side, *reader);
    } while (reader->head().status / 100 == 1 && reader->head().status != kSwitching);

    Head response = reader->head();
    const bool is_switching = response.status == kSwitching;
    if (is_switching && !(request.is_websocket && response.is_websocket))
      throw std::runtime_error("it switched protocols unasked");
    response.is_websocket = is_switching;
    response.remove("alt-svc");
    response.is_chunked = !reader->is_done() && !response.length && !request.is_old;
    response.keeps_alive = was_sent && request.keeps_alive && !request.is_old;
    std::string text = response.text();
    scrubber.scrub(text);
    has_answered_ = true;
    co_await wire_.write(*client_.stream, text);
    if (is_switching) {
      co_await wire_.splice(client_, server_.side, scrubber);
      co_return false;
    }
    co_await wire_.pass_body(server_.side, *reader, *client_.stream, response.is_chunked, scrubber);
    if (!reader->head().keeps_alive) server_.close();
    co_return response.keeps_alive;
  }

  Task<> deny(const Verdict& verdict) {
    co_await answer(403, "denied by policy: " + verdict.reason);
  }

  // The reason is in the status line too, which is all that a program shows of a refused CONNECT.
  Task<> answer(unsigned status, std::string why) {
    std::ranges::replace_if(why, [](unsigned char c) { return c < ' ' || c > '~'; }, '?');
    const std::string body = "sandhost: " + why + "\n";
    const Head head{.status = status,
                    .reason = why.substr(0, kMaxShownBytes),
                    .fields = {{"Content-Type", "text/plain"}},
                    .keeps_alive = false,
                    .length = body.size()};
    const std::string text = head.text() + body;
    has_answered_ = true;
    co_await wire_.write(*client_.stream, text);
  }

  // Reports a decision to the job that made the request and to the audit log. Returns why the log
  // could not take the line, or an empty string.
  Task<std::string> record(const Verdict& verdict, const Destination& destination,
                           std::string_view method, std::string_view path) {
    const Strings& binaries = *wire_.guest.binaries;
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

  static constexpr unsigned kSwitching = 101;
  static constexpr Duration kIdlePatience = 2min;
  static constexpr std::string_view kEstablished = "HTTP/1.1 200 Connection established\r\n\r\n";

  Proxy& proxy_;
  SandboxEgress& egress_;
  Wire wire_;
  std::unique_ptr<Stream> client_tls_;
  Side client_{&wire_.guest};
  Upstream server_;
  std::optional<Tunnel> tunnel_;
  // The channel of the run or command that made the current request.
  uint32_t job_ = 0;
  bool is_forwarding_ = false;
  bool has_answered_ = false;
};

Task<> serve_connection(std::shared_ptr<SandboxEgress> egress) {
  Connection connection(*egress);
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
  for (const std::string& warning : egress->attribution.take_strays())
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
