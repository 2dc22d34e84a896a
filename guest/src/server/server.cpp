#include "server/server.hpp"

#include "processes/environment.hpp"

namespace sandhost::guest {
namespace {

using protocol::decode;

// A Failure ends one job, not the guest.
void contain(Channel& channel, const auto& work) {
  try {
    if (!channel.ended()) work();
  } catch (const Failure& failure) {
    channel.end({.ending = protocol::EndReason::failed,
                 .error_name = failure.name(),
                 .error_message = failure.what()});
  }
}

void pass_to(Job& job, const protocol::Frame& frame) {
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

void Server::serve(protocol::Hello hello) {
  if (sandbox_.options.pause_fd >= 0) sandbox_.pause_to_be_copied();
  hello.workspace = sandbox_.workspace.path();
  link_.outgoing().append_frame(0, Type::hello, protocol::encode(hello));
  refuses_ = !hello.refusal.empty();
  Poller poller;
  for (auto heard = Clock::now(); Clock::now() < heard + lease_;) {
    link_.flush();
    if (link_.closed()) return;
    std::erase_if(jobs_, [](const auto& entry) { return entry.second->channel().has_sent_all(); });
    if (jobs_.empty()) link_.trim();

    poller.clear();
    poller.wake_at(heard + lease_);
    link_.watch(poller);
    sandbox_.watchdog.expect(!jobs_.empty());
    sandbox_.watch(poller);
    for (const auto& [id, job] : jobs_) {
      if (!job->channel().ended()) job->watch(poller);
    }
    poller.wait();

    sandbox_.step(poller);
    if (link_.receive(poller)) {
      heard = Clock::now();
      while (const auto frame = link_.next_frame()) dispatch(*frame);
      keeper_.renew(lease_);
    }
    for (const auto& entry : jobs_) {
      Job& job = *entry.second;
      contain(job.channel(), [&] { job.step(poller); });
    }
  }
}

void Server::dispatch(const protocol::Frame& frame) {
  if (frame.type == Type::setup) {
    const auto setup = decode<protocol::Setup>(frame.payload);
    lease_ = std::chrono::milliseconds(setup.lease_ms);
    sandbox_.environment = merged(sandbox_.environment, setup.environment);
  } else if (protocol::opens_channel(frame.type)) {
    open_channel(frame);
  } else if (const auto found = jobs_.find(frame.channel); found != jobs_.end()) {
    Job& job = *found->second;
    // A job that has ended still needs credit for its backlog.
    if (frame.type == Type::credit)
      return job.channel().add_credit(decode<uint32_t>(frame.payload));
    contain(job.channel(), [&] { pass_to(job, frame); });
  }
}

void Server::open_channel(const protocol::Frame& frame) {
  Channel channel(link_, frame.channel);
  contain(channel, [&] {
    if (refuses_) throw Failure("Refused", "this sandbox may run nothing");
    if (JobPtr job = start_job(channel, frame)) jobs_[frame.channel] = std::move(job);
  });
}

JobPtr Server::start_job(Channel& channel, const protocol::Frame& frame) {
  const std::string_view payload = frame.payload;
  switch (frame.type) {
    case Type::warm: return start_warm(sandbox_, channel, decode<protocol::Language>(payload));
    case Type::run: return start_run(sandbox_, channel, decode<protocol::Run>(payload));
    case Type::command: return start_command(sandbox_, channel, decode<protocol::Command>(payload));
    case Type::read_file:
      return start_read(sandbox_, channel, decode<protocol::FileRequest>(payload));
    case Type::write_file:
      return start_write(sandbox_, channel, decode<protocol::FileRequest>(payload));
    case Type::list_files:
      return start_list(sandbox_, channel, decode<protocol::FileRequest>(payload));
    case Type::save_workspace: return start_save(sandbox_, channel);
    case Type::restore_workspace: return start_restore(sandbox_, channel);
    case Type::accept: return start_accept(sandbox_, channel);
    case Type::confine:
      confine(sandbox_, channel, decode<protocol::Confinement>(payload));
      channel.end();
      return nullptr;
    case Type::connect: return start_connect(sandbox_, channel, decode<uint32_t>(payload));
    default: channel.end(); return nullptr;
  }
}

}  // namespace sandhost::guest
