// Reads what the machine's package managers have recorded about the files that they installed.
#pragma once

#include <functional>
#include <span>
#include <string>
#include <string_view>

namespace sandhost::bundled::local {

// Receives the records of a package manager. Either method may get the same value many times.
struct RecordReader {
  // Takes the hexadecimal digest of a file as some package shipped it, wherever that file lies.
  std::function<void(std::string_view)> on_digest;
  // Takes the absolute path of a file, folder or symlink that belongs to a package.
  std::function<void(std::string_view)> on_path;
};

// One kind of package database.
struct PackageManager {
  // This file or folder exists if the machine has the database, and changes when the database does.
  const char* database;
  // The program that computes the kind of digest that the database holds.
  const char* digest_program;
  // Reads the database. Throws std::runtime_error if a program that it needs fails.
  void (*read)(const RecordReader& reader);
};

// Returns the databases of dpkg, ucf, rpm, pacman and apk, which need not exist on this machine.
std::span<const PackageManager> package_managers();

}  // namespace sandhost::bundled::local
