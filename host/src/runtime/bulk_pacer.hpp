// Makes bulk data give way to other sandboxes' quick calls.
#pragma once

#include <array>
#include <cstddef>
#include <list>

#include "runtime/loop.hpp"

namespace sandhost::detail {

// A transfer at full speed keeps the guest, the loop, a server's thread and the caller all busy,
// and a call then waits for a CPU at each of its steps. Every one of them is under flow control,
// so pacing the transfer here frees them all, which no thread's priority could do.
//
// Flows go at full speed until another sandbox makes a quick call. For a moment after each such
// call they take turns, a slice at a time. Use these classes only on the loop.
class BulkPacer {
 public:
  // Tells one sandbox from another. The pacer never follows the pointer.
  using Owner = const void*;

  // Marks code as running, for as long as this object lives.
  class Call {
   public:
    Call(BulkPacer& pacer, Owner owner);
    Call(const Call&) = delete;
    Call& operator=(const Call&) = delete;
    ~Call();

   private:
    friend class BulkPacer;
    BulkPacer& pacer_;
    Owner owner_;
    Clock::time_point began_;
    std::list<const Call*>::iterator entry_;
  };

  // The data of one job, in both directions.
  class Flow {
   public:
    // `resume` is called when a flow that has been held back may ask again. It must not destroy
    // a flow.
    Flow(BulkPacer& pacer, Owner owner, Callback resume);
    Flow(const Flow&) = delete;
    Flow& operator=(const Flow&) = delete;
    ~Flow();

    // Returns how many of `wanted` bytes may move now. If that is none, the flow waits its turn.
    size_t take(size_t wanted);

   private:
    friend class BulkPacer;
    BulkPacer& pacer_;
    Owner owner_;
    Callback resume_;
    size_t allowance_;
    bool is_waiting_ = false;
  };

  // Paced flows get more slices if there are more `cpus`.
  BulkPacer(Loop& loop, unsigned cpus);

 private:
  struct QuickCall {
    Owner owner = nullptr;
    Clock::time_point lingers_until;
  };

  bool must_pace(Owner owner) const;
  void schedule_slice();
  void give_slice();

  Loop& loop_;
  Clock::duration interval_;
  // The calls under way, newest first.
  std::list<const Call*> calls_;
  // The last quick call, and the last that any other sandbox made.
  std::array<QuickCall, 2> quick_calls_{};
  std::list<Flow*> waiting_;
  Clock::time_point slice_due_;
  Timer timer_;
};

}  // namespace sandhost::detail
