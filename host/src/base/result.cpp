// The functions that <sandhost/result.hpp> declares.
#include <sandhost/fields.hpp>
#include <sandhost/result.hpp>

#include <string>

namespace sandhost {

std::string_view to_string(Status status) {
  return enum_name(status);
}

Result require_ok(Result result) {
  if (result.ok()) return result;
  if (result.error) throw Error(*result.error, result.status);
  throw Error(ErrorCode::exit_code,
              "it exited with code " + std::to_string(result.exit_code.value_or(-1)),
              result.status);
}

}  // namespace sandhost
