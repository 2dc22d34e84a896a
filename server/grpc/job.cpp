#include "job.hpp"

namespace sandhost::server {
namespace {

constexpr uint64_t kMaxUnsentRepeatBytes = uint64_t{256} << 20;

bool holds(const Operation& operation, Operation::Event event) {
  return operation.wait_for(event, Duration::zero());
}

}  // namespace

void deliver(const Answer& answer, Call& call) {
  if (const auto* error = std::get_if<Error>(&answer)) return call.refuse(*error);
  call.answer(std::get<0>(answer));
}

void deliver_again(const Answer& answer, Call& call) {
  const auto* result = std::get_if<0>(&answer);
  const uint64_t bytes = result ? (*result)->ByteSizeLong() : 0;
  const std::shared_ptr<uint64_t> unsent = call.unsent_repeats;
  if (*unsent > 0 && *unsent + bytes > kMaxUnsentRepeatBytes) {
    return call.refuse(Error("TooManyCalls",
                             "this request has run, but the client has yet to read the results of "
                             "its other repeats; read those, and ask again"));
  }
  *unsent += bytes;
  call.buffer_share = {unsent.get(), [unsent, bytes](void* /*count*/) { *unsent -= bytes; }};
  call.answered_at = std::chrono::steady_clock::now();
  deliver(answer, call);
}

void Job::start(EventLoop& loop) {
  watch(caller_);
  operation_.on_change([this, &loop, weak = weak_from_this()] {
    if (is_due_.exchange(true)) return;
    loop.post([weak] {
      const JobPtr self = weak.lock();
      if (!self) return;
      self->is_due_ = false;
      self->advance();
    });
  });
  if (dynamic_cast<DuplexCall*>(caller_.get())) {
    v1::Event accepted;
    accepted.set_accepted(true);
    caller_->send(accepted, [self = shared_from_this()] { self->advance(); });
  } else {
    has_all_controls_ = true;
  }
  advance();
}

void Job::add_repeat(const CallPtr& call) {
  repeats_.push_back(call);
  watch(call);
}

void Job::watch(const CallPtr& call) {
  call->on_done = [self = shared_from_this(), gone = call.get()] { self->forget(gone); };
}

void Job::forget(const Call* gone) {
  if (caller_.get() == gone) caller_ = nullptr;
  std::erase_if(repeats_, [&](const CallPtr& each) { return each.get() == gone; });
  // A repeat cannot go on with the first call's input.
  if (!answer_ && !caller_ && (repeats_.empty() || awaits_input_)) cancel();
  advance();
}

void Job::cancel() {
  was_cancelled_ = true;
  operation_.cancel();
}

void Job::cancel_if_revoked(const Settings& settings) {
  if (awaits_input_ && caller_ && !caller_->is_still_authentic(settings)) cancel();
}

void Job::advance() {
  if (!answer_ && holds(operation_, Operation::Event::finished)) {
    if (caller_) {
      caller_->buffer_share = operation_.keep_in_budget();
      caller_->answered_at = std::chrono::steady_clock::now();
    }
    const Answer& answer = answer_.emplace(conclude_(*this, std::move(operation_.wait())));
    for (const CallPtr& call : std::exchange(repeats_, {})) deliver_again(answer, *call);
  }
  pass_output();
  if (!caller_) return;
  if (answer_ && has_all_output_) return deliver(*answer_, *std::exchange(caller_, nullptr));
  ask_for_control();
}

void Job::pass_output() {
  while (!has_all_output_ && !(caller_ && caller_->is_sending()) &&
         holds(operation_, Operation::Event::readable)) {
    std::optional<Chunk> chunk = operation_.read();
    has_all_output_ = !chunk;
    if (!chunk || !caller_) continue;
    v1::Event event;
    *(chunk->stream == Chunk::Stream::out ? event.mutable_stdout() : event.mutable_stderr()) =
        std::move(chunk->data);
    caller_->send(event, [self = shared_from_this()] { self->advance(); });
  }
}

void Job::ask_for_control() {
  if (is_receiving_ || has_all_controls_ || answer_ ||
      !holds(operation_, Operation::Event::writable)) {
    return;
  }
  is_receiving_ = true;
  caller_->receive([self = shared_from_this()](v1::Control* control) {
    self->is_receiving_ = false;
    self->obey(control);
    self->advance();
  });
}

void Job::obey(v1::Control* control) {
  if (!control) {
    has_all_controls_ = true;
    if (awaits_input_) cancel();
    return;
  }
  switch (control->kind_case()) {
    case v1::Control::kInput: operation_.write(control->input()); break;
    case v1::Control::kEndOfInput:
      awaits_input_ = false;
      operation_.close_input();
      break;
    case v1::Control::kSignal: operation_.signal(control->signal()); break;
    case v1::Control::kCancel: cancel(); break;
    case v1::Control::kResize:
      operation_.resize({static_cast<uint16_t>(std::min(control->resize().columns(), 65535U)),
                         static_cast<uint16_t>(std::min(control->resize().rows(), 65535U))});
      break;
    default: break;  // A later version's.
  }
}

}  // namespace sandhost::server
