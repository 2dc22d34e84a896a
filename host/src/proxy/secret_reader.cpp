#include "proxy/secret_reader.hpp"

#include <string>
#include <utility>

namespace sandhost::detail {

SecretReader::SecretReader(BlockingPool& pool, std::shared_ptr<const Config> config)
    : pool_(pool), config_(std::move(config)) {
  lanes_.reserve(config_->credentials.size());
  while (lanes_.size() < config_->credentials.size()) lanes_.emplace_back(1);
}

Task<Strings> SecretReader::read_for(const Destination& destination, ConnectionIo& io) const {
  Strings secrets(config_->credentials.size());
  for (size_t index = 0; index < secrets.size(); ++index) {
    const Credential& credential = config_->credentials[index];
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
  // The job shares the config, because a job that hangs can outlive the host.
  auto job = [config = config_, index, deadline](CancelToken& /*token*/) {
    return config->credentials[index].read(deadline);
  };
  auto call = pool_.start(lanes_[index], io.waker, std::move(job));
  const std::string timeout_message = config_->credentials[index].timeout_message();
  while (!call.is_done()) co_await io.wait(deadline, timeout_message);
  co_return call.take();
}

}  // namespace sandhost::detail
