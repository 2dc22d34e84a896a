#include "call.hpp"

#include <strings.h>

#include <sandhost/text.hpp>

namespace sandhost::server {
namespace {

// Clients refuse trailers past 8 KiB, and each byte may be escaped as three.
constexpr size_t kLongestStatusMessage = 2000;

std::string_view view_of(const grpc::string_ref& text) {
  return {text.data(), text.size()};
}

Error unauthenticated(const std::string& why) {
  return {"Unauthenticated", why};
}

IdentityPtr by_token(std::string_view header, const Settings& settings) {
  constexpr std::string_view kScheme = "bearer ";
  if (header.size() < kScheme.size() ||
      ::strncasecmp(std::string(header).c_str(), "bearer ", kScheme.size()) != 0) {
    throw unauthenticated("the authorization must be `Bearer TOKEN`");
  }
  const auto found = settings.by_token.find(digest(header.substr(kScheme.size())));
  if (found == settings.by_token.end()) throw unauthenticated("that token is no client's");
  return found->second;
}

// gRPC has verified the certificate. Its names are its alternative ones, or else its common name.
IdentityPtr by_certificate(const grpc::AuthContext& peer, const Settings& settings) {
  const std::vector<grpc::string_ref> names = peer.GetPeerIdentity();
  for (const grpc::string_ref& name : names) {
    const auto found = settings.by_subject.find(view_of(name));
    if (found != settings.by_subject.end()) return found->second;
  }
  if (names.empty()) return nullptr;
  throw unauthenticated("no client has the subject '" + std::string(view_of(names[0])) + "'");
}

}  // namespace

Call::Call(const char* name) : method(name) {
  // This may come before the call is handed over, and never comes for one that is not.
  context.AsyncNotifyWhenDone(done_.on([this](bool /*ok*/) { is_done_ = true; }));
}

void Call::begin() {
  if (!is_done_) done_.on([self = shared_from_this()](bool /*ok*/) { self->mark_done(); });
}

void Call::mark_done() {
  is_done_ = true;
  if (on_done) std::exchange(on_done, nullptr)();
}

IdentityPtr Call::authenticate(const Settings& settings) const {
  IdentityPtr found;
  const auto& headers = context.client_metadata();
  if (const auto header = headers.find("authorization"); header != headers.end()) {
    found = by_token(view_of(header->second), settings);
  } else if (!settings.fixed.client_ca.empty()) {
    found = by_certificate(*context.auth_context(), settings);
  }
  if (!found && settings.fixed.listen.is_socket()) found = settings.owner;
  if (!found) throw unauthenticated("send `authorization: Bearer TOKEN`, or a client certificate");
  return found;
}

bool Call::is_still_authentic(const Settings& settings) const {
  try {
    return authenticate(settings)->name == client->name;
  } catch (const Error&) {
    return false;
  }
}

void Call::answer(std::shared_ptr<const v1::Result> result) {
  end([this, result = std::move(result)](void* tag) { finish_with(*result, tag); });
}

void Call::refuse(const Error& error) {
  if (is_over()) return;
  // A guest may have chosen the name.
  std::string name = error.name().substr(0, 64);
  std::erase_if(name, [](unsigned char c) { return !std::isalnum(c); });
  context.AddTrailingMetadata("sandhost-error", name);
  context.AddTrailingMetadata("sandhost-status", std::string(to_string(error.status())));
  const grpc::Status failure(code_for(error),
                             to_utf8(std::string(error.what()).substr(0, kLongestStatusMessage)));
  end([this, failure](void* tag) { finish_with(failure, tag); });
}

void Call::end(std::function<void(void*)> finish) {
  if (is_over()) return;
  is_ending_ = true;
  Callback now = [this, finish = std::move(finish)] {
    if (!is_done_) finish(finished_.on([self = shared_from_this()](bool /*ok*/) {}));
  };
  if (!is_sending()) return now();
  after_sending_ = std::move(now);
}

void Call::send(const v1::Event& event, Callback then) {
  write(event, sent_.on([self = shared_from_this(), then = std::move(then)](bool /*ok*/) {
    if (self->after_sending_) std::exchange(self->after_sending_, nullptr)();
    then();
  }));
}

void DuplexCall::receive(const std::function<void(v1::Control*)>& then) {
  wire.Read(&request, received_.on([this, self = shared_from_this(), then](bool ok) {
    then(ok ? &request : nullptr);
  }));
}

}  // namespace sandhost::server
