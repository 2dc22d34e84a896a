#include "docker/images.hpp"

#include <algorithm>
#include <array>
#include <cstdint>
#include <map>
#include <utility>

#include "common/container.hpp"
#include "common/guests.hpp"
#include "docker/registry_auth.hpp"
#include "posix/strings.hpp"
#include "text/percent.hpp"

namespace sandhost::bundled::docker {
namespace {

constexpr auto kProgressInterval = 2s;

// The engine passes a registry's failure on as text, which differs between its two image stores.
bool is_transient_pull_failure(const std::string& message) {
  constexpr std::array kPhrases{"toomanyrequests",       "rate limit",
                                "429 Too Many Requests", "500 Internal Server Error",
                                "502 Bad Gateway",       "503 Service Unavailable",
                                "504 Gateway Time",      "TLS handshake timeout",
                                "i/o timeout",           "unexpected EOF",
                                "connection reset"};
  return std::ranges::any_of(kPhrases, [&](const char* each) { return contains(message, each); });
}

[[noreturn]] void fail_to_pull(const std::string& image, const std::string& why) {
  throw Error(is_transient_pull_failure(why) ? SANDHOST_UNAVAILABLE : SANDHOST_MISCONFIGURED,
              "cannot pull the image " + image + ": " + why +
                  "; check its name and `docker login`, or bring it in with `docker load`");
}

// With no tag, the engine would pull every tag.
std::string with_tag(const std::string& image) {
  const bool has_tag = image.find_first_of(":@", image.rfind('/') + 1) != std::string::npos;
  return has_tag ? image : image + ":latest";
}

void follow_pull(HttpResponse& response, const std::string& image, const ProgressLog& log,
                 const Deadline& deadline) {
  std::map<std::string, uint64_t> downloaded;
  auto due = Clock::now() + kProgressInterval;
  while (const auto line = response.read_line(deadline)) {
    const Json step = parse_json(*line);
    for (const char* path : {"errorDetail/message", "error"}) {
      if (!text_at(step, path).empty()) fail_to_pull(image, text_at(step, path));
    }
    const Json& bytes = at(step, "progressDetail/current");
    if (text_at(step, "status") == "Downloading" && bytes.is_number())
      downloaded[text_at(step, "id")] = bytes;
    if (Clock::now() < due) continue;
    due = Clock::now() + kProgressInterval;
    uint64_t total = 0;
    for (const auto& [layer, count] : downloaded) total += count;
    log("pulling " + image + ": " + std::to_string(total >> 20) + " MiB so far");
  }
}

void pull(EngineClient& client, const std::string& image, const ProgressLog& log,
          const Deadline& deadline) {
  log("pulling " + image);
  HttpRequest request{"POST", "/images/create?fromImage=" + text::percent_encode(with_tag(image))};
  if (std::string credentials = registry_credentials(image, deadline); !credentials.empty()) {
    request.headers["X-Registry-Auth"] = std::move(credentials);
  }
  try {
    HttpResponse response = client.open(request, deadline);
    if (!response.ok()) fail_to_pull(image, EngineReply::read(response, deadline).message());
    follow_pull(response, image, log, deadline);
  } catch (const Error& error) {
    if (error.code() != SANDHOST_INTERRUPTED) throw;
    throw Error(error.code(), "the image " + image + " was still being pulled when " +
                                  error.what() + "; pull it beforehand, or raise start_timeout");
  }
  log("pulled " + image);
}

}  // namespace

SandboxImage::SandboxImage(const Json& options, ProgressLog log)
    : name_(options.value("image", kDefaultImage)),
      pull_policy_(options.value("pull", "missing")),
      log_(std::move(log)) {}

void SandboxImage::ensure(EngineClient& client, std::string_view architecture,
                          const Deadline& deadline) {
  if (is_present_) return;
  const HttpRequest inspect{"GET", "/images/" + text::percent_encode(name_, "-._~/:@") + "/json"};
  EngineReply found = client.call(inspect, deadline);
  if (found.status == 404 && pull_policy_ == "never") {
    throw Error(SANDHOST_MISCONFIGURED,
                "the engine has no image " + name_ +
                    ", and `pull` is never; bring it in with `docker load`");
  }
  std::unique_lock<std::mutex> pulling;
  if (found.status == 404 || pull_policy_ == "always") {
    pulling = deadline.lock(pull_mutex_);
    // Another caller may have pulled the image while this one waited.
    if (is_present_) return;
    pull(client, name_, log_, deadline);
    found = client.call(inspect, deadline);
  }
  const std::string built_for = text_at(found.require("find the image " + name_), "Architecture");
  if (oci_architecture(built_for) != architecture) {
    const std::string wanted(architecture);
    throw Error(SANDHOST_MISCONFIGURED, "the image " + name_ + " is for the CPU architecture " +
                                            built_for + ", and the engine runs on " + wanted +
                                            "; pull or build it with `--platform linux/" + wanted +
                                            "`");
  }
  is_present_ = true;
}

}  // namespace sandhost::bundled::docker
