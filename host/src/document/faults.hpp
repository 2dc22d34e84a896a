// Collects the faults of a document, so that its author hears of them all at once.
#pragma once

#include <functional>
#include <string>

#include "base/strings.hpp"
#include "document/document.hpp"

namespace sandhost::detail {

class Faults {
 public:
  // Records "FILE:LINE: PATH: why". Nothing is recorded if `node` holds a discarded value, because
  // the fault may only follow from that one.
  void add(const Node& node, const std::string& why);
  // Records a message that already says where the fault is.
  void add(const std::string& message);
  // Runs `work`, and returns true, or records the BadConfig Error that it throws and returns false.
  bool attempt(const std::function<void()>& work);

  const Strings& messages() const { return messages_; }
  // Throws a BadConfig Error with a line for each fault, if there is any.
  void throw_if_any() const;

 private:
  Strings messages_;
};

}  // namespace sandhost::detail
