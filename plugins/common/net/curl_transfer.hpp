// Runs one libcurl transfer on the calling thread, under a Deadline. HttpClient and Socket are
// built on it, and no other code uses libcurl.
#pragma once

#include <curl/curl.h>

#include <array>
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "common/deadline.hpp"
#include "common/net/route.hpp"

namespace sandhost::bundled {

// Keeps the connection of its last transfer open for the next one. Only one thread may use it at a
// time. This is a share handle, because a multi handle would hold two more fds while it is idle.
class CurlConnection {
 public:
  // Makes a handle that has no connection yet. Throws Error if libcurl is not usable.
  CurlConnection();
  CURLSH* get() const { return share_.get(); }

 private:
  std::unique_ptr<CURLSH, CURLSHcode (*)(CURLSH*)> share_;
};

// A list of strings, in the form that libcurl's options take.
class CurlList {
 public:
  void append(const std::string& line);
  curl_slist* get() const { return head_.get(); }

 private:
  std::unique_ptr<curl_slist, void (*)(curl_slist*)> head_{nullptr, curl_slist_free_all};
};

// One request, or one attempt to connect. It follows its route and nothing else: no proxy variable,
// .netrc file or redirect has any effect. The request is never sent twice.
class CurlTransfer {
 public:
  // Prepares a transfer of `target`, which is a path and a query. Nothing is sent until
  // run_until() is called. `route` and `connection` must outlive the transfer.
  CurlTransfer(const HttpRoute& route, const std::string& target, CurlConnection& connection);
  CurlTransfer(const CurlTransfer&) = delete;
  CurlTransfer& operator=(const CurlTransfer&) = delete;
  // Closes the connection if the transfer is unfinished. Never waits, even for a name look-up.
  ~CurlTransfer();

  // Sets one of libcurl's options. Throws Error if libcurl refuses it.
  template <class Value>
  void set(CURLoption option, Value value) {
    check_option(curl_easy_setopt(easy_.get(), option, value));
  }

  // Returns one of libcurl's facts about the transfer. `Value` must be the type that it documents.
  template <class Value>
  Value info(CURLINFO name) const {
    Value value{};
    curl_easy_getinfo(easy_.get(), name, &value);
    return value;
  }

  // Returns the value of a response header, or an empty string.
  std::string header(const char* name) const;

  // Moves data until `is_satisfied` returns true or the transfer succeeds, and then returns true.
  // Returns false if that takes longer than `at_most`. If the transfer fails first, throws
  // ConnectFailed, ConnectionCut or Error.
  bool run_until(const std::function<bool()>& is_satisfied, const Deadline& deadline,
                 Clock::duration at_most = Clock::duration::max());
  bool has_succeeded() const { return result_ == CURLE_OK; }

 private:
  static void check_option(CURLcode code);
  void set_destination(const std::string& target);
  void set_proxy();
  void set_tls();
  void attach(CurlConnection& connection);
  void perform();
  [[noreturn]] void throw_failure() const;
  [[noreturn]] void throw_setup_failure(const std::string& detail) const;
  [[noreturn]] void throw_connect_failed(int error_number) const;

  const HttpRoute& route_;
  const std::unique_ptr<CURLM, CURLMcode (*)(CURLM*)> multi_;
  CurlList connect_to_;
  std::array<char, CURL_ERROR_SIZE> error_text_{};
  int send_attempts_ = 0;
  std::optional<CURLcode> result_;
  // Declared last, because libcurl points to the members above until this handle is freed.
  std::unique_ptr<CURL, void (*)(CURL*)> easy_;
};

}  // namespace sandhost::bundled
