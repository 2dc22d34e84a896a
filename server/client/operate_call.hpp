// Carries out one action on one replica, over the Operate stream.
#pragma once

#include <functional>
#include <string>

#include "client/job.hpp"
#include "client/replicas.hpp"

namespace sandhost::client {

// An action as it goes to a server.
struct OutgoingAction {
  // The first message of the call, whose `start` has an id.
  v1::Control first;
  // Whether the user chose that id, which other actions may then have too.
  bool is_id_shared = false;
  // Input that would not fit in the first message. The caller's own input follows it.
  std::string upload{};
  // Whether the action takes the input that the job's caller streams.
  bool takes_callers_input = false;
  // Whether the action cleans up, and so goes on when the job is cancelled.
  bool cleans_up = false;
  // If this is set, it is called once the server has taken the action.
  std::function<void()> on_accepted{};
};

// Sends the action, relays the job's streams, and blocks until the call has ended. Input is sent
// only as fast as the server takes it, and output is taken only as fast as the caller reads it.
CallOutcome operate(const ReplicaChannel& channel, const OutgoingAction& action, ClientJob& job);

}  // namespace sandhost::client
