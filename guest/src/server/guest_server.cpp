#include "server/guest_server.hpp"

#include <string>
#include <string_view>
#include <system_error>

#include <sandhost/error_code.hpp>

#include "base/error.hpp"
#include "base/poller.hpp"
#include "jobs/start.hpp"
#include "processes/environment.hpp"
#include "processes/package_folders.hpp"
#include "server/templates.hpp"

namespace sandhost::guest {
namespace {

using protocol::decode;

void end_with_error(JobChannel& channel, ErrorCode code, const std::string& message) {
  channel.end({.ending = protocol::EndReason::failed,
               .error_name = std::string(error_info(code).name),
               .error_message = message});
}

// Runs a step of a job that has not ended. If the step fails, only that job ends.
void run_guarded(JobChannel& channel, const auto& work) {
  try {
    if (!channel.ended()) work();
  } catch (const JobError& error) {
    end_with_error(channel, error.code(), error.what());
  } catch (const std::system_error& error) {
    const ErrorCode code = error_code_for_errno(error.code().value());
    end_with_error(channel, code, error.what() + std::string(cure_for(code)));
  }
}

void deliver(GuestJob& job, const protocol::Frame& frame) {
  switch (frame.type) {
    case Type::input: return job.input(frame.payload);
    case Type::input_end: return job.input_end();
    case Type::stop: return job.stop();
    case Type::signal: return job.signal(decode<int32_t>(frame.payload));
    case Type::resize: return job.resize(decode<protocol::TerminalSize>(frame.payload));
    default: throw protocol::ProtocolError("an unexpected frame");
  }
}

}  // namespace

void GuestServer::serve(protocol::Hello hello) {
  const Fd plugin = sandbox_.options.pause_fd >= 0 ? pause_for_snapshot(sandbox_) : Fd();
  hello.workspace = sandbox_.workspace.path();
  hello.resume_key = stream_.resume_key();
  stream_.outgoing().append_frame(0, Type::hello, protocol::encode(hello));
  is_refusing_ = !hello.refusal.empty();
  Poller poller;
  for (auto last_heard = Clock::now(); Clock::now() < last_heard + lease_;) {
    stream_.flush();
    if (stream_.closed()) return;
    std::erase_if(jobs_, [](const auto& entry) { return entry.second->channel().has_sent_all(); });
    if (jobs_.empty()) stream_.trim();

    poller.clear();
    poller.wake_at(last_heard + lease_);
    stream_.watch(poller);
    sandbox_.watchdog.set_busy(!jobs_.empty());
    sandbox_.watch(poller);
    size_.watch(poller, !jobs_.empty());
    for (const auto& [id, job] : jobs_) {
      if (!job->channel().ended()) job->watch(poller);
    }
    poller.wait();

    sandbox_.step(poller);
    size_.step(poller);
    if (stream_.receive(poller)) {
      last_heard = Clock::now();
      while (const auto frame = stream_.next_frame()) dispatch(*frame);
      keeper_.renew(lease_);
      if (sandbox_.options.resumable) alarm_.renew(lease_);
    }
    for (const auto& entry : jobs_) {
      GuestJob& job = *entry.second;
      run_guarded(job.channel(), [&] { job.step(poller); });
    }
  }
}

void GuestServer::dispatch(const protocol::Frame& frame) {
  if (frame.type == Type::setup) {
    const auto setup = decode<protocol::Setup>(frame.payload);
    lease_ = std::chrono::milliseconds(setup.lease_ms);
    stream_.set_receipt_delay(lease_ / 8);
    sandbox_.environment = merge_environment(sandbox_.environment, setup.environment);
    set_up_package_folders(sandbox_.options, sandbox_.environment);
    sandbox_.folders.tool_folders = setup.tool_folders;
  } else if (protocol::opens_channel(frame.type)) {
    open_channel(frame);
  } else if (const auto found = jobs_.find(frame.channel); found != jobs_.end()) {
    GuestJob& job = *found->second;
    // A job that has ended still needs credit for its backlog.
    if (frame.type == Type::credit)
      return job.channel().add_credit(decode<uint32_t>(frame.payload));
    run_guarded(job.channel(), [&] { deliver(job, frame); });
  }
}

void GuestServer::open_channel(const protocol::Frame& frame) {
  JobChannel channel(stream_, frame.channel);
  run_guarded(channel, [&] {
    if (is_refusing_) throw JobError(ErrorCode::refused, "this sandbox may run nothing");
    if (JobPtr job = start_job(channel, frame)) jobs_[frame.channel] = std::move(job);
  });
}

JobPtr GuestServer::start_job(JobChannel& channel, const protocol::Frame& frame) {
  const std::string_view payload = frame.payload;
  const auto file = [&] { return decode<protocol::FileRequest>(payload); };
  switch (frame.type) {
    case Type::warm: return start_warm(sandbox_, channel, decode<protocol::Language>(payload));
    case Type::run: return start_run(sandbox_, channel, decode<protocol::Run>(payload));
    case Type::command: return start_command(sandbox_, channel, decode<protocol::Command>(payload));
    case Type::read_file: return start_read(sandbox_, channel, file());
    case Type::write_file: return start_write(sandbox_, channel, file());
    case Type::list_files: return start_list(sandbox_, channel, file());
    case Type::stat: return start_stat(sandbox_, channel, file());
    case Type::make_dir: return start_make_dir(sandbox_, channel, file());
    case Type::move: return start_move(sandbox_, channel, file());
    case Type::remove: return start_remove(sandbox_, channel, file());
    case Type::watch: return start_watch(sandbox_, channel, file());
    case Type::sync: return start_sync(sandbox_, channel, decode<uint64_t>(payload));
    case Type::save_workspace: return start_pack(sandbox_, channel);
    case Type::restore_workspace: return start_unpack(sandbox_, channel);
    case Type::save: return start_save(sandbox_, channel, decode<protocol::Save>(payload));
    case Type::restore: return start_restore(sandbox_, channel, decode<protocol::Restore>(payload));
    case Type::work_done: return start_work_done(sandbox_, channel);
    case Type::accept: return start_accept(sandbox_, channel);
    case Type::tools: return start_tools(sandbox_, channel, decode<protocol::ToolFolder>(payload));
    case Type::confine:
      return start_confine(sandbox_, channel, decode<protocol::Confinement>(payload));
    case Type::connect: return start_connect(sandbox_, channel, decode<uint32_t>(payload));
    default:
      // The only other job is `ping`, whose answer is just its end.
      channel.end();
      return nullptr;
  }
}

}  // namespace sandhost::guest
