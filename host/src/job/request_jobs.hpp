// Turns a Request into jobs for the guest: one for each input file, and then one for the code.
#pragma once

#include <list>
#include <span>
#include <string>

#include "job/exchange.hpp"

namespace sandhost::detail {

// Returns the job that writes one input file. The job borrows the file's content.
GuestJob file_job(const File& file, const BackendConfig& backend);

// Says which side stops the code at its timeout.
enum class Timekeeper : uint8_t { host, guest };

// Returns the job that runs the request's code. The job borrows the request's input.
GuestJob code_job(const Request& request, const std::string& language, const BackendConfig& backend,
                  const ResolvedLimits& limits, Streaming streaming,
                  Timekeeper timekeeper = Timekeeper::host);

// Sends the small files at the start of `files` together, and returns their jobs in order.
std::list<Channel> begin_writes(RunningSandbox& sandbox, std::span<const File> files,
                                OperationState& operation);

// Writes the request's input files into the sandbox. Throws Error, whose status is `unavailable` if
// the sandbox was lost or stopped answering.
Task<> send_files(RunningSandbox& sandbox, const Request& request, OperationState& operation);

// Sends the files and then runs the code, in a sandbox whose guest waits for each job. Throws Error
// only if the code was not sent.
Task<> run_request(RunningSandbox& sandbox, const Request& request, const std::string& language,
                   OperationState& operation, Result& result,
                   RepeatFilter* repeat_filter = nullptr);

}  // namespace sandhost::detail
