// What a client keeps of its sessions on a server: where they are, and whose turn it is in each.
#pragma once

#include <deque>
#include <functional>
#include <list>
#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "client/job.hpp"

namespace sandhost::client {

// Any thread may use this class.
class SessionBook {
 public:
  // A place in the line of one session's actions. Separate calls may reach a server in any order,
  // so each action waits until the one before it has given up its turn.
  class Turn {
   public:
    // Takes the last place. An action that has no session need not wait.
    Turn(SessionBook& book, std::string session, ClientJob& job);
    Turn(const Turn&) = delete;
    Turn& operator=(const Turn&) = delete;
    ~Turn() { give_up(); }

    // Blocks until it is this action's turn, or `stops` returns true. Returns false in that case.
    bool wait(const std::function<bool()>& stops);
    void give_up();

   private:
    SessionBook& book_;
    // The name is empty once the turn has been given up.
    std::string session_;
    ClientJob& job_;
  };

  // Records a session that is to be closed with the client. `address` is where it was opened.
  void note_opened(const Result& opened, const std::string& address);
  void note_closed(const std::string& session);
  // Returns an action that closes each session that is open.
  std::vector<CloseSession> closings();
  // Returns the address of the only replica that has the session, or an empty string if any may.
  std::string home_of(const std::string& session);

  // An alias is the caller's name for a session that has another on the server.
  void add_alias(const std::string& alias, const std::string& session);
  void remove_alias(const std::string& alias);
  std::optional<std::string> session_for(const std::string& alias);
  // Records that the session has ended. As in a host, only the latest endings are remembered.
  void retire_alias(const std::string& alias);

 private:
  struct OpenedSession {
    std::string opening;
    std::string home;
  };

  std::mutex mutex_;
  std::map<std::string, std::list<ClientJob*>> lines_;
  std::map<std::string, OpenedSession> open_;
  std::map<std::string, std::string> aliases_;
  std::deque<std::string> retired_aliases_;
};

// Returns the address in a name of the form NAME@ADDRESS/INSTANCE, or else an empty string.
std::string replica_named_in(const std::string& session);

}  // namespace sandhost::client
