#include "jobs/interpreter_cache.hpp"

namespace sandhost::guest {

void InterpreterCache::put(const protocol::Language& language,
                           std::unique_ptr<PipedProcess> interpreter) {
  by_language_[language.name] = std::move(interpreter);
}

std::unique_ptr<PipedProcess> InterpreterCache::take(const protocol::Language& language) {
  if (from_template_ && language.driver == protocol::Driver::python)
    return std::move(from_template_);
  auto held = by_language_.extract(language.name);
  return held ? std::move(held.mapped()) : nullptr;
}

std::unique_ptr<PipedProcess> InterpreterCache::take_unused(const protocol::Language& language) {
  std::unique_ptr<PipedProcess> interpreter = take(language);
  if (!interpreter || !interpreter->has_state) return interpreter;
  put(language, std::move(interpreter));
  return nullptr;
}

void InterpreterCache::clear() {
  from_template_.reset();
  by_language_.clear();
}

void InterpreterCache::watch(Poller& poller) const {
  for (const auto& [name, interpreter] : by_language_) interpreter->watch_while_idle(poller);
}

void InterpreterCache::step(const Poller& poller) {
  for (const auto& [name, interpreter] : by_language_) interpreter->step_while_idle(poller);
}

}  // namespace sandhost::guest
