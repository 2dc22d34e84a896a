// The audit log: a line of JSON as each run or command starts and ends, and for each call to a tool
// and each of the proxy's decisions. The log holds no code, output, argument or query.
#pragma once

#include <sandhost/result.hpp>

#include <atomic>
#include <memory>
#include <optional>
#include <string>

#include "runtime/audit_file.hpp"
#include "runtime/blocking_pool.hpp"

namespace sandhost::detail {

// Formats lines on the loop and writes them, in order, on the blocking pool. Work is recorded
// before it is done, so that it can be refused if the log cannot be written. A slow file delays
// only the callers that are waiting for their own lines. Use the log only on the loop.
class AuditLog {
 public:
  // The run or command that a proxied request or a call to a tool belongs to.
  struct Origin {
    std::string id;
    std::string trace_id;
    std::string client;
    std::string session;
    std::string backend;
  };

  // The record of one run or command. It is empty for any other action, and when there is no log.
  class Record {
   public:
    bool empty() const { return kind_ == nullptr; }

   private:
    friend class AuditLog;
    const char* kind_ = nullptr;
    std::string client_;
    Dictionary labels_;
    // The write of the opening line, until the action has waited for it. It returns the failure.
    std::optional<BlockingCall<std::string>> opening_;
    // The pool's thread sets this count if the opening line is written, and otherwise leaves zero.
    std::shared_ptr<size_t> reserved_bytes_;
    // Whether the action gave up on its opening line, and so does not wait for its closing line.
    bool was_refused_ = false;
  };

  // `file` comes from AuditFile::open(path). Without a file, nothing is recorded. The constructor
  // may block, so it is the one method that is called off the loop.
  AuditLog(Loop& loop, BlockingPool& pool, const Log& log, Fd file, const std::string& path);

  // Switches to another file, or to none, after the lines that are already queued.
  void replace_file(Fd file, const std::string& path);
  // Writes what is still waiting and closes the file. Gives up if the file has stalled.
  Task<> close();

  // Starts to write the opening line of a run or a command, with the ids that `result` has.
  // Throws Error if too many lines are waiting.
  void begin(Record& record, const Action& action, const std::string& client, const Result& result);
  // Ends once the opening line has been written. Throws Error if it cannot be, or if `scope` is
  // cancelled first.
  Task<> wait_for_opening(Record& record, CancelScope& scope);
  // Writes the closing line. If the line has to wait, `result` gets a warning.
  Task<> finish(Record& record, Result& result);

  // Records a decision of the proxy. Returns an empty string once the line is written. Otherwise it
  // returns the reason, and the request must be refused. A "deny" line waits until there is room.
  Task<std::string> record_request(const Origin& origin, const Denial& request,
                                   std::string_view decision, const std::string& rule);
  // Records a call to a tool, and returns as record_request does.
  Task<std::string> record_tool_call(const Origin& origin, const std::string& name);

 private:
  class QueuedLine;
  bool is_full() const;
  Task<std::string> record_before_acting(std::string text, bool is_denial);
  Task<std::string> wait_for_write(BlockingCall<std::string>& write);

  Loop& loop_;
  BlockingPool& pool_;
  // The lane runs one job at a time, which keeps the lines in order and guards the file.
  BlockingLane lane_{1};
  std::shared_ptr<AuditFile> file_;
  // The size of the lines that are in the lane.
  std::shared_ptr<std::atomic<size_t>> queued_bytes_;
  bool is_enabled_;
  bool was_ever_enabled_;
};

}  // namespace sandhost::detail
