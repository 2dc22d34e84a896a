// A stored snapshot holds a header, the list of extents, the device state, the extents' content,
// and a digest of all of those.
#include "microvm/snapshot.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <filesystem>
#include <functional>
#include <utility>

#include "posix/error.hpp"
#include "posix/files.hpp"
#include "posix/linux/files.hpp"
#include "posix/linux/procfs.hpp"
#include "text/digest.hpp"

namespace sandhost::bundled::microvm {
namespace {

namespace fs = std::filesystem;

constexpr std::array<char, 16> kMagic{"sandhost-vm 1\n"};
constexpr size_t kDigestBytes = 64;
constexpr uint64_t kMaxGrowthBytes = uint64_t{256} << 20;
constexpr size_t kKeptSnapshots = 12;

struct SnapshotHeader {
  std::array<char, 16> magic;
  uint64_t ram_bytes;
  uint64_t extents;
  uint64_t device_bytes;
};

class MappedFile {
 public:
  MappedFile(const Fd& file, size_t size)
      : data_(::mmap(nullptr, size, PROT_READ, MAP_PRIVATE, file.get(), 0)), size_(size) {
    if (data_ == MAP_FAILED) fail("cannot map a snapshot");
  }
  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;
  ~MappedFile() { ::munmap(data_, size_); }
  std::string_view bytes() const { return {static_cast<const char*>(data_), size_}; }

 private:
  void* data_;
  size_t size_;
};

template <class T>
std::string_view bytes_of(const T* items, size_t count) {
  return {reinterpret_cast<const char*>(items), count * sizeof(T)};
}

void write_at(const Fd& file, uint64_t offset, std::string_view bytes) {
  ::lseek(file.get(), static_cast<off_t>(offset), SEEK_SET);
  write_all(file.get(), bytes, "cannot hold a snapshot in memory");
}

// Extents are whole pages of the host's, which may be 16 or 64 KiB, so that their total is the
// memory that the RAM file takes.
size_t page_bytes() {
  return static_cast<size_t>(::getpagesize());
}

uint64_t allocated_bytes(const Fd& file) {
  struct stat status{};
  ::fstat(file.get(), &status);
  return static_cast<uint64_t>(status.st_blocks) * 512;
}

// A snapshot is named IMAGE-KEY, both in hexadecimal, and starts with the magic text. A user's copy
// of a snapshot has another name, and so is never removed.
bool is_stored_snapshot(const fs::path& path) {
  constexpr size_t kKeyDigits = 32;
  const std::string name = path.filename();
  if (name.find_first_not_of("0123456789abcdef-") != std::string::npos ||
      name.size() <= kKeyDigits || name.find('-') != name.size() - kKeyDigits - 1) {
    return false;
  }
  const Fd file(::open(path.c_str(), O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC));
  std::array<char, kMagic.size()> magic{};
  return ::pread(file.get(), magic.data(), magic.size(), 0) > 0 && magic == kMagic;
}

}  // namespace

Fd make_ram(uint64_t size) {
  Fd ram = make_memory_file("template");
  check(::ftruncate(ram.get(), static_cast<off_t>(size)), "cannot size a snapshot");
  return ram;
}

VmSnapshot::VmSnapshot(std::string devices, uint64_t ram_bytes)
    : devices_(std::move(devices)), ram_bytes_(ram_bytes) {}

std::string_view VmSnapshot::devices() const {
  return devices_;
}

void VmSnapshot::seal(Fd ram) {
  check(::fcntl(ram.get(), F_ADD_SEALS, F_SEAL_WRITE | F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL),
        "cannot seal a snapshot");
  ram_ = std::make_shared<const Fd>(std::move(ram));
}

void VmSnapshot::copy_and_seal(const Fd& source) {
  const MappedFile old(source, ram_bytes_);
  Fd ram = make_ram(ram_bytes_);
  for (const Extent& each : extents_)
    write_at(ram, each.offset, old.bytes().substr(each.offset, each.length));
  seal(std::move(ram));
}

std::shared_ptr<VmSnapshot> VmSnapshot::take(std::string_view devices, const Fd& ram,
                                             uint64_t ram_bytes) {
  auto made = std::make_shared<VmSnapshot>(std::string(devices), ram_bytes);
  std::vector<Extent>& extents = made->extents_;
  const MappedFile mapped(ram, ram_bytes);
  const std::string zeros(page_bytes(), '\0');
  for (off_t at = 0; (at = ::lseek(ram.get(), at, SEEK_DATA)) >= 0;) {
    for (const off_t hole = ::lseek(ram.get(), at, SEEK_HOLE); at < hole; at += std::ssize(zeros)) {
      const auto offset = static_cast<uint64_t>(at);
      if (mapped.bytes().substr(offset, zeros.size()) == zeros) continue;
      if (extents.empty() || extents.back().offset + extents.back().length != offset)
        extents.push_back({offset, 0});
      extents.back().length += zeros.size();
    }
  }
  made->copy_and_seal(ram);
  return made;
}

std::shared_ptr<const Fd> VmSnapshot::ram() {
  uint64_t own = 0;
  for (const Extent& each : extents_) own += each.length;
  if (allocated_bytes(*ram_) > own + kMaxGrowthBytes) copy_and_seal(*std::shared_ptr(ram_));
  return ram_;
}

void VmSnapshot::store(const std::string& path) const {
  const std::string folder = fs::path(path).parent_path();
  const std::string subject = "cannot write to " + folder;
  make_folders(folder);
  // The file has no name until it is whole, so nothing is left if this process is killed.
  const Fd file(check(::open(folder.c_str(), O_TMPFILE | O_RDWR | O_CLOEXEC, 0600), subject));
  const SnapshotHeader header{kMagic, ram_bytes_, extents_.size(), devices_.size()};
  for (const std::string_view part :
       {bytes_of(&header, 1), bytes_of(extents_.data(), extents_.size()), devices()}) {
    write_all(file.get(), part, subject);
  }
  const MappedFile ram(*ram_, ram_bytes_);
  for (const Extent& each : extents_)
    write_all(file.get(), ram.bytes().substr(each.offset, each.length), subject);
  write_all(file.get(), text::digest(MappedFile(file, ::lseek(file.get(), 0, SEEK_CUR)).bytes()),
            subject);
  ::unlink(path.c_str());
  const std::string unnamed = fd_path(file.get());
  if (::linkat(AT_FDCWD, unnamed.c_str(), AT_FDCWD, path.c_str(), AT_SYMLINK_FOLLOW) < 0 &&
      errno != EEXIST)
    fail(subject);
}

std::shared_ptr<VmSnapshot> VmSnapshot::load(const std::string& path, uint64_t ram_bytes) {
  const Fd file(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
  const off_t size = ::lseek(file.get(), 0, SEEK_END);
  if (size < static_cast<off_t>(sizeof(SnapshotHeader) + kDigestBytes)) return nullptr;
  const MappedFile mapped(file, size);
  std::string_view rest = mapped.bytes().substr(0, size - kDigestBytes);
  if (text::digest(rest) != mapped.bytes().substr(rest.size())) return nullptr;
  const auto take = [&](uint64_t count) {
    const std::string_view taken = rest.substr(0, count);
    rest.remove_prefix(taken.size());
    return taken;
  };
  SnapshotHeader header{};
  take(sizeof header).copy(reinterpret_cast<char*>(&header), sizeof header);
  if (header.magic != kMagic || header.ram_bytes != ram_bytes ||
      header.extents > ram_bytes / page_bytes())
    return nullptr;

  std::vector<Extent> extents(header.extents);
  take(extents.size() * sizeof(Extent))
      .copy(reinterpret_cast<char*>(extents.data()), std::string::npos);
  auto made = std::make_shared<VmSnapshot>(std::string(take(header.device_bytes)), ram_bytes);
  Fd ram = make_ram(ram_bytes);
  for (const Extent& each : extents) write_at(ram, each.offset, take(each.length));
  made->extents_ = std::move(extents);
  made->seal(std::move(ram));
  // remove_old_snapshots() takes the modification time as the time of last use.
  ::futimens(file.get(), nullptr);
  return made;
}

void remove_old_snapshots(const std::string& folder) {
  std::error_code ignored;
  std::vector<std::pair<fs::file_time_type, fs::path>> all;
  for (const auto& entry : fs::directory_iterator(folder, ignored)) {
    if (is_stored_snapshot(entry.path()))
      all.emplace_back(entry.last_write_time(ignored), entry.path());
  }
  std::ranges::sort(all, std::greater());
  for (size_t i = kKeptSnapshots; i < all.size(); ++i) fs::remove(all[i].second, ignored);
}

}  // namespace sandhost::bundled::microvm
