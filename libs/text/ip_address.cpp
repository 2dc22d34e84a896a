#include "text/ip_address.hpp"

#include <arpa/inet.h>

#include <algorithm>
#include <charconv>

namespace sandhost {
namespace {

constexpr size_t kV4Offset = 12;

}  // namespace

std::optional<IpAddress> IpAddress::parse(const std::string& text) {
  IpAddress address;
  if (text.find('\0') != std::string::npos) return std::nullopt;
  if (::inet_pton(AF_INET, text.c_str(), address.bytes.data()) == 1) return address.v4_at(0);
  if (::inet_pton(AF_INET6, text.c_str(), address.bytes.data()) == 1) return address;
  return std::nullopt;
}

bool IpAddress::is_v4() const {
  return bytes == v4_at(kV4Offset).bytes;
}

IpAddress IpAddress::v4_at(size_t offset) const {
  IpAddress inner{{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xFF, 0xFF}};
  std::copy_n(bytes.begin() + offset, 4, inner.bytes.begin() + kV4Offset);
  return inner;
}

std::string IpAddress::text() const {
  std::array<char, INET6_ADDRSTRLEN> text{};
  ::inet_ntop(is_v4() ? AF_INET : AF_INET6, bytes.data() + (is_v4() ? kV4Offset : 0), text.data(),
              text.size());
  return text.data();
}

std::optional<IpNetwork> IpNetwork::parse(const std::string& text) {
  const size_t slash = text.find('/');
  const auto address = IpAddress::parse(text.substr(0, slash));
  if (!address) return std::nullopt;
  if (slash == std::string::npos) return IpNetwork{*address, 128};
  const unsigned implied = text.find(':') == std::string::npos ? 96 : 0;
  uint8_t bits = 0;
  const auto read = std::from_chars(text.data() + slash + 1, text.data() + text.size(), bits);
  if (read.ec != std::errc() || read.ptr != text.data() + text.size() || bits + implied > 128)
    return std::nullopt;
  return IpNetwork{*address, bits + implied};
}

bool IpNetwork::contains(const IpAddress& address) const {
  for (unsigned bit = 0; bit < bits; ++bit) {
    if ((prefix.bytes.at(bit / 8) ^ address.bytes.at(bit / 8)) & (0x80 >> (bit % 8))) return false;
  }
  return true;
}

}  // namespace sandhost
