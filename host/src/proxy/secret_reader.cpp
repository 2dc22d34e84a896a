#include "proxy/secret_reader.hpp"

#include <string>
#include <utility>

namespace sandhost::detail {

SecretReader::SecretReader(BlockingPool& pool,
                           std::shared_ptr<const std::vector<Credential>> credentials)
    : pool_(pool), credentials_(std::move(credentials)) {
  lanes_.reserve(credentials_->size());
  while (lanes_.size() < credentials_->size()) lanes_.emplace_back(1);
}

Task<Strings> SecretReader::read_for(const Destination& destination, ConnectionIo& io) const {
  Strings secrets(credentials_->size());
  for (size_t index = 0; index < secrets.size(); ++index) {
    const Credential& credential = credentials_->at(index);
    if (!credential.is_for_server(destination)) continue;
    if (credential.file.empty()) {
      secrets[index] = credential.read();
    } else {
      secrets[index] = co_await read_file(index, io);
    }
  }
  co_return secrets;
}

Task<std::string> SecretReader::read_file(size_t index, ConnectionIo& io) const {
  const auto deadline = Clock::now() + kSecretTimeout;
  // The job shares the credentials, because a job that hangs can outlive the host.
  auto job = [credentials = credentials_, index, deadline](CancelToken& /*token*/) {
    return credentials->at(index).read(deadline);
  };
  auto call = pool_.start(lanes_[index], io.waker, std::move(job));
  const std::string timeout_message = credentials_->at(index).timeout_message();
  while (!call.is_done()) co_await io.wait(deadline, timeout_message);
  co_return call.take();
}

}  // namespace sandhost::detail
