#include "docker/images.hpp"

#include <algorithm>
#include <array>

#include "common/container.hpp"
#include "text/percent.hpp"

namespace sandhost::bundled::docker {
namespace {

constexpr auto kProgressInterval = 2s;
// The engine passes a registry's trouble on as text, which differs between its two image stores.
constexpr std::array kPassingTroubles{"toomanyrequests",       "rate limit",
                                      "429 Too Many Requests", "500 Internal Server Error",
                                      "502 Bad Gateway",       "503 Service Unavailable",
                                      "504 Gateway Time",      "TLS handshake timeout",
                                      "i/o timeout",           "unexpected EOF",
                                      "connection reset"};

[[noreturn]] void fail_to_pull(const std::string& image, const std::string& why) {
  const bool may_pass =
      std::ranges::any_of(kPassingTroubles, [&](const char* sign) { return contains(why, sign); });
  throw Error(may_pass ? SANDHOST_UNAVAILABLE : SANDHOST_MISCONFIGURED,
              "cannot pull the image " + image + ": " + why +
                  "; check its name and `docker login`, or bring it in with `docker load`");
}

// With no tag, the engine would pull every tag.
std::string with_tag(const std::string& image) {
  const bool has_one = image.find_first_of(":@", image.rfind('/') + 1) != std::string::npos;
  return has_one ? image : image + ":latest";
}

void follow_pull(HttpResponse& response, const std::string& image, const Say& say,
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
    say("pulling " + image + ": " + std::to_string(total >> 20) + " MiB so far");
  }
}

void pull(Api& api, const std::string& image, const Say& say, const Deadline& deadline) {
  say("pulling " + image);
  HttpRequest request{"POST", "/images/create?fromImage=" + text::percent_encode(with_tag(image))};
  if (std::string credentials = registry_credentials(image, deadline); !credentials.empty()) {
    request.headers["X-Registry-Auth"] = std::move(credentials);
  }
  try {
    HttpResponse response = api.open(request, deadline);
    if (!response.ok()) fail_to_pull(image, Api::read(response, deadline).message());
    follow_pull(response, image, say, deadline);
  } catch (const Error& error) {
    if (error.code() != SANDHOST_INTERRUPTED) throw;
    throw Error(error.code(), "the image " + image + " was still being pulled when " +
                                  error.what() + "; pull it beforehand, or raise start_timeout");
  }
  say("pulled " + image);
}

}  // namespace

void ensure_image(Api& api, const std::string& image, const std::string& policy, const Say& say,
                  const Deadline& deadline) {
  const HttpRequest inspect{"GET", "/images/" + text::percent_encode(image, "-._~/:@") + "/json"};
  Answer found = api.call(inspect, deadline);
  if (found.status == 404 && policy == "never") {
    throw Error(SANDHOST_MISCONFIGURED,
                "the engine has no image " + image +
                    ", and `pull` is never; bring it in with `docker load`");
  }
  if (found.status == 404 || policy == "always") {
    pull(api, image, say, deadline);
    found = api.call(inspect, deadline);
  }
  require_architecture(text_at(found.require("find the image " + image), "Architecture"),
                       "the image " + image);
}

}  // namespace sandhost::bundled::docker
