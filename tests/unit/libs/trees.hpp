// Temporary trees of files, random changes to them, and a full scan to compare with.
#pragma once

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <filesystem>
#include <fstream>
#include <map>
#include <random>
#include <string>

#include "posix/files.hpp"
#include "tree/change_tracker.hpp"

namespace sandhost::tree {

class TestTree {
 public:
  // Maps each path to a text that has its kind, its mode and its content.
  using Scan = std::map<std::string, std::string>;

  explicit TestTree(const std::string& parent = std::filesystem::temp_directory_path())
      : path_(parent + "/sandhost-tree-XXXXXX") {
    if (!::mkdtemp(path_.data())) throw std::runtime_error("cannot make " + path_);
  }
  TestTree(const TestTree&) = delete;
  TestTree& operator=(const TestTree&) = delete;
  ~TestTree() { std::filesystem::remove_all(path_); }

  std::string operator/(const std::string& path) const { return path_ + "/" + path; }
  Fd open() const { return open_folder(path_); }

  void write(const std::string& path, const std::string& content) const {
    std::error_code ignored;
    std::filesystem::create_directories(std::filesystem::path(*this / path).parent_path(), ignored);
    std::ofstream(*this / path) << content;
  }

  Scan scan() const {
    Scan found;
    for (const auto& entry : std::filesystem::recursive_directory_iterator(path_)) {
      const std::string mode =
          std::to_string(static_cast<int>(entry.symlink_status().permissions()));
      found[entry.path().string().substr(path_.size() + 1)] =
          entry.is_symlink()     ? "link " + read_link(entry.path())
          : entry.is_directory() ? "folder " + mode
                                 : "file " + mode + " " + read_file(entry.path());
    }
    return found;
  }

  // Tries one change, which may well fail. Whatever it writes has never been written before.
  void change(std::mt19937& random, bool makes_hard_links) const {
    const auto pick = [&] {
      std::string name;
      for (auto depth = random() % 3; depth > 0; --depth)
        name += std::string(1, "abc"[random() % 3]) + "/";
      return name + "abc"[random() % 3];
    };
    const std::string name = pick();
    const std::string first = *this / name;
    const std::string second = *this / pick();
    const std::string text = std::to_string(1000000000 + (random() % 1000000000));
    std::error_code ignored;
    switch (random() % 12) {
      case 0: std::filesystem::rename(first, second, ignored); break;
      case 1: std::filesystem::remove_all(first, ignored); break;
      case 2: std::filesystem::create_directories(first, ignored); break;
      case 3: std::filesystem::create_symlink("nowhere/" + text, first, ignored); break;
      case 4:
        std::filesystem::permissions(first, std::filesystem::perms(random() % 2 ? 0700 : 0755),
                                     ignored);
        break;
      case 5: rewrite_unnoticed(first, text); break;
      case 6: write_through_mapping(first, text); break;
      case 7:
        if (makes_hard_links) std::filesystem::create_hard_link(first, second, ignored);
        break;
      case 8:
        if (!makes_hard_links || ::link(first.c_str(), second.c_str()) < 0) break;
        write_through_mapping(second, text);
        ::unlink(second.c_str());
        break;
      default: write(name, text);
    }
  }

  static void write_through_mapping(const std::string& path, const std::string& text) {
    const Fd file(::open(path.c_str(), O_RDWR | O_CLOEXEC));
    void* mapped = ::mmap(nullptr, text.size(), PROT_READ | PROT_WRITE, MAP_SHARED, file.get(), 0);
    if (mapped == MAP_FAILED) return;
    // After a read, a write to a file in memory causes no fault, and so gets no timestamp.
    if (*static_cast<volatile char*>(mapped) != 0)
      text.copy(static_cast<char*>(mapped), text.size());
    ::munmap(mapped, text.size());
  }

 private:
  static void rewrite_unnoticed(const std::string& path, const std::string& text) {
    struct stat old{};
    if (::lstat(path.c_str(), &old) < 0 || !S_ISREG(old.st_mode)) return;
    std::ofstream(path, std::ios::in) << text;
    ::utimensat(AT_FDCWD, path.c_str(), std::array{old.st_atim, old.st_mtim}.data(), 0);
  }

  std::string path_;
};

inline void refresh(ChangeTracker& tracker) {
  tracker.begin_refresh();
  tracker.refresh_until(ChangeTracker::Clock::time_point::max());
}

}  // namespace sandhost::tree
