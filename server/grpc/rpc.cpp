#include "grpc/rpc.hpp"

#include <sandhost/text.hpp>

#include <algorithm>
#include <array>
#include <cctype>

#include "core/authentication.hpp"
#include "core/random_id.hpp"
#include "grpc/messages.hpp"
#include "text/trace_context.hpp"

namespace sandhost::server {
namespace {

// Clients refuse trailers that are larger than 8 KiB, and each byte may be escaped as three.
constexpr size_t kMaxStatusMessageBytes = 2000;
constexpr size_t kMaxNameInTrailer = 64;
constexpr size_t kMaxIdBytes = 1024;
// The name of the header, and of the trailer, that holds a call's id.
constexpr const char* kIdHeader = "sandhost-id";

bool is_safe_in_trailer(unsigned char c) {
  return std::isalnum(c) != 0;
}

std::string_view view_of(const grpc::string_ref& text) {
  return {text.data(), text.size()};
}

}  // namespace

Rpc::Rpc(std::string_view method_name) : method(method_name) {
  // This notice can precede the call's arrival, and never comes if no call arrives. The callback
  // therefore holds no reference to the call until begin() replaces it.
  context.AsyncNotifyWhenDone(done_tag_.arm([this](bool /*ok*/) { is_done_ = true; }));
}

void Rpc::begin() {
  if (!is_done_) done_tag_.arm([self = shared_from_this()](bool /*ok*/) { self->mark_done(); });
  id = random_id();
  trace_id = text::trace_id_in(header("traceparent"));
}

void Rpc::adopt_ids(const v1::Start& request) {
  const auto adopt = [this](std::string_view given) {
    if (given.size() > kMaxIdBytes) {
      throw Error(ErrorCode::bad_request, "an id may have at most 1024 bytes");
    }
    if (!given.empty()) id = *given_ids.emplace(given).first;
  };
  // Each of these takes the place of those before it in the logs.
  adopt(header(kIdHeader));
  adopt(request.id());
  const auto adopt_from = [&](const auto& action) {
    adopt(action.id());
    if (text::is_trace_id(action.trace_id())) trace_id = action.trace_id();
  };
  adopt_from(request.run());
  adopt_from(request.command());
  adopt_from(request.open_session());
}

std::string_view Rpc::header(const char* name) const {
  const auto& headers = context.client_metadata();
  return headers.count(name) == 1 ? view_of(headers.find(name)->second) : std::string_view();
}

void Rpc::mark_done() {
  is_done_ = true;
  if (on_done) std::exchange(on_done, nullptr)();
}

ClientIdentityPtr Rpc::authenticate(const ServerSettings& settings) const {
  CallCredentials credentials;
  const auto& headers = context.client_metadata();
  if (const auto found = headers.find("authorization"); found != headers.end()) {
    credentials.authorization = view_of(found->second);
  } else if (!settings.listener.client_ca.empty()) {
    // gRPC has verified the certificate. It gives the alternative names, or else the common name.
    for (const grpc::string_ref& name : context.auth_context()->GetPeerIdentity()) {
      credentials.certificate_names.push_back(view_of(name));
    }
  }
  return server::authenticate(credentials, settings);
}

bool Rpc::is_still_authentic(const ServerSettings& settings) const {
  try {
    return authenticate(settings)->name == client->name;
  } catch (const Error&) {
    return false;
  }
}

void Rpc::answer(EncodedResult result) {
  end([this, result = std::move(result)](void* tag) { finish_with(*result, tag); });
}

void Rpc::refuse(const Error& error) {
  if (is_over()) return;
  // A guest may have chosen the name, and a trailer cannot hold arbitrary bytes.
  std::string name = error.name().substr(0, kMaxNameInTrailer);
  std::erase_if(name, std::not_fn(is_safe_in_trailer));
  context.AddTrailingMetadata("sandhost-error", name);
  context.AddTrailingMetadata("sandhost-status", std::string(to_string(error.status())));
  // Any id that the server picks can be a trailer, and a caller knows an id of its own.
  if (id.size() <= kMaxNameInTrailer && std::ranges::all_of(id, is_safe_in_trailer)) {
    context.AddTrailingMetadata(kIdHeader, id);
  }
  const grpc::Status failure(code_for(error),
                             to_utf8(std::string(error.what()).substr(0, kMaxStatusMessageBytes)));
  end([this, failure](void* tag) { finish_with(failure, tag); });
}

void Rpc::end(std::function<void(void*)> finish) {
  if (is_over()) return;
  is_finishing_ = true;
  Callback finish_now = [this, finish = std::move(finish)] {
    if (!is_done_) finish(finish_tag_.arm([self = shared_from_this()](bool /*ok*/) {}));
  };
  if (!is_sending()) return finish_now();
  after_sending_ = std::move(finish_now);
}

void Rpc::send(const grpc::ByteBuffer& event, Callback sent) {
  write(event, send_tag_.arm([self = shared_from_this(), sent = std::move(sent)](bool /*ok*/) {
    if (self->after_sending_) std::exchange(self->after_sending_, nullptr)();
    sent();
  }));
}

void BidirectionalRpc::receive(const std::function<void(v1::Control*)>& received) {
  stream.Read(&request, receive_tag_.arm([this, self = shared_from_this(), received](bool ok) {
    received(ok ? &request : nullptr);
  }));
}

std::string_view grpc_status_name(const Error& error) {
  static constexpr std::array kNames{"OK",
                                     "CANCELLED",
                                     "UNKNOWN",
                                     "INVALID_ARGUMENT",
                                     "DEADLINE_EXCEEDED",
                                     "NOT_FOUND",
                                     "ALREADY_EXISTS",
                                     "PERMISSION_DENIED",
                                     "RESOURCE_EXHAUSTED",
                                     "FAILED_PRECONDITION",
                                     "ABORTED",
                                     "OUT_OF_RANGE",
                                     "UNIMPLEMENTED",
                                     "INTERNAL",
                                     "UNAVAILABLE",
                                     "DATA_LOSS",
                                     "UNAUTHENTICATED"};
  return kNames.at(code_for(error));
}

}  // namespace sandhost::server
