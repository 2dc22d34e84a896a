// The errors that fail a job.
//
// A job fails by throwing JobError, or std::system_error from libs/posix. GuestServer reports
// either to the host and keeps serving. Any other exception ends the guest.
#pragma once

#include <stdexcept>
#include <string>
#include <string_view>

#include <sandhost/error_code.hpp>

namespace sandhost::guest {

// A job's failure that no errno describes.
class JobError : public std::runtime_error {
 public:
  JobError(ErrorCode code, const std::string& message) : std::runtime_error(message), code_(code) {}
  ErrorCode code() const { return code_; }

 private:
  ErrorCode code_;
};

// Returns the code that the host is given when a system call fails with the errno `number`.
ErrorCode error_code_for_errno(int number);

// Returns the advice to append to the message of a system call that failed so, which may be empty.
std::string_view cure_for(ErrorCode code);

// Returns `text` in single quotes, for use in an error message or a warning.
std::string in_quotes(std::string_view text);

}  // namespace sandhost::guest
