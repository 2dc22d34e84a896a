#include "base/error.hpp"

#include <cerrno>

namespace sandhost::guest {

ErrorCode error_code_for_errno(int number) {
  switch (number) {
    case ENOENT: return ErrorCode::not_found;
    case EISDIR: return ErrorCode::is_a_directory;
    case ENOTDIR: return ErrorCode::not_a_directory;
    case EEXIST: return ErrorCode::already_exists;
    case ENOTEMPTY: return ErrorCode::directory_not_empty;
    case EACCES:
    case EROFS:
    case EPERM: return ErrorCode::permission_denied;
    case ENOSPC:
    case EFBIG:
    case EDQUOT: return ErrorCode::disk_full;
    case ECONNREFUSED: return ErrorCode::connection_refused;
    default: return ErrorCode::io_error;
  }
}

std::string_view cure_for(ErrorCode code) {
  if (code != ErrorCode::disk_full) return {};
  return "; delete some files, or raise `limits.disk`. Files in memory also need room in "
         "`limits.memory`, unless the backend has `storage: disk`";
}

std::string in_quotes(std::string_view text) {
  std::string result = "'";
  return result.append(text) += '\'';
}

}  // namespace sandhost::guest
