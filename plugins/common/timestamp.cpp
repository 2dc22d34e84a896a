#include "common/timestamp.hpp"

#include <ctime>
#include <iomanip>
#include <sstream>

namespace sandhost::bundled {

int64_t parse_timestamp(const std::string& text) {
  for (const char* format : {"%Y-%m-%dT%H:%M:%S", "%a, %d %b %Y %H:%M:%S"}) {
    std::istringstream in(text);
    in.imbue(std::locale::classic());
    std::tm parts{};
    if (text.empty() || !(in >> std::get_time(&parts, format))) continue;
    std::string rest;
    in >> rest;
    const size_t sign = rest.find_first_of("+-");
    if (sign == std::string::npos || rest.size() != sign + 6) return ::timegm(&parts);
    const auto pair = [&](size_t at) { return ((rest[at] - '0') * 10) + (rest[at + 1] - '0'); };
    const int offset = (pair(sign + 1) * 3600) + (pair(sign + 4) * 60);
    return ::timegm(&parts) - (rest[sign] == '+' ? offset : -offset);
  }
  return 0;
}

}  // namespace sandhost::bundled
