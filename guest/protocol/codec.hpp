// The wire format of the protocol in protocol.hpp.
//
// A frame is a header and a payload. In a payload, an integer or an enum is little-endian and of
// its own width. A string or a list is a 32-bit count and then its items. A struct is its fields in
// order.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <memory>
#include <optional>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

namespace sandhost::protocol {

enum class Type : uint8_t;

// A header holds the payload's length (4 bytes), the channel (4) and the type (1).
inline constexpr size_t kHeaderBytes = 9;
inline constexpr size_t kMaxPayloadBytes = size_t{40} << 20;
inline constexpr size_t kMaxListItems = 65536;

// Thrown when the other side has sent something that breaks the protocol.
struct ProtocolError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// A frame that has been received. The payload points into the Buffer that the frame was taken from.
struct Frame {
  uint32_t channel;
  Type type;
  std::string_view payload;
};

// A long string that is cheap to copy, because its copies share their bytes.
class SharedText {
 public:
  SharedText() = default;
  // `constant` must last as long as the program.
  explicit SharedText(std::string_view constant) : view_(constant) {}
  explicit SharedText(std::string text)
      : owner_(std::make_shared<const std::string>(std::move(text))), view_(*owner_) {}

  operator std::string_view() const { return view_; }  // NOLINT(google-explicit-constructor)
  size_t size() const { return view_.size(); }

 private:
  std::shared_ptr<const std::string> owner_;
  std::string_view view_;
};

// Writes the low `bytes` bytes of `value` to `out`, little-endian.
inline void store(char* out, uint64_t value, size_t bytes) {
  for (size_t i = 0; i < bytes; ++i) out[i] = static_cast<char>(value >> (8 * i));
}

// Reads a little-endian number of `bytes` bytes.
inline uint64_t load(const char* in, size_t bytes) {
  uint64_t value = 0;
  for (size_t i = 0; i < bytes; ++i) value |= uint64_t{static_cast<uint8_t>(in[i])} << (8 * i);
  return value;
}

// Writes a frame's header to `out`, which must have room for kHeaderBytes.
inline void store_header(char* out, uint32_t channel, Type type, size_t payload_bytes) {
  store(out, payload_bytes, 4);
  store(out + 4, channel, 4);
  out[8] = static_cast<char>(type);
}

// Serialises messages. A message is a struct that lists its fields once, for both directions, in
// `static void fields(auto& self, auto& io)`. Most callers want encode().
class Encoder {
 public:
  template <class... Fields>
  void operator()(const Fields&... fields) {
    (put(fields), ...);
  }
  // Returns what has been encoded, and gives up ownership of it.
  std::string take() { return std::move(bytes_); }

 private:
  template <class T>
  void put(const T& value) {
    if constexpr (std::is_integral_v<T> || std::is_enum_v<T>) {
      bytes_.resize(bytes_.size() + sizeof(T));
      store(bytes_.data() + bytes_.size() - sizeof(T), static_cast<uint64_t>(value), sizeof(T));
    } else if constexpr (requires { value.size(); }) {
      put(static_cast<uint32_t>(value.size()));
      if constexpr (std::is_convertible_v<T, std::string_view>) {
        bytes_ += value;
      } else {
        for (const auto& item : value) put(item);
      }
    } else {
      T::fields(value, *this);
    }
  }

  std::string bytes_;
};

// Parses what Encoder writes, and throws ProtocolError if the input is too short or a list is too
// long. The input must outlive the decoder. Most callers want decode().
class Decoder {
 public:
  explicit Decoder(std::string_view bytes) : rest_(bytes) {}
  template <class... Fields>
  void operator()(Fields&... fields) {
    (get(fields), ...);
  }

 private:
  std::string_view take(size_t count) {
    if (count > rest_.size()) throw ProtocolError("a message ends early");
    const std::string_view taken = rest_.substr(0, count);
    rest_.remove_prefix(count);
    return taken;
  }
  uint64_t number(size_t bytes) {
    const std::string_view digits = take(bytes);
    return load(digits.data(), digits.size());
  }

  template <class T>
  void get(T& value) {
    if constexpr (std::is_integral_v<T> || std::is_enum_v<T>) {
      value = static_cast<T>(number(sizeof(T)));
    } else if constexpr (std::is_same_v<T, std::string>) {
      value = take(number(4));
    } else if constexpr (std::is_same_v<T, SharedText>) {
      value = SharedText(std::string(take(number(4))));
    } else if constexpr (requires { value.size(); }) {
      const uint64_t count = number(4);
      if (count > kMaxListItems) throw ProtocolError("a list is too long");
      for (uint64_t i = 0; i < count; ++i) get(value.emplace_back());
    } else {
      T::fields(value, *this);
    }
  }

  std::string_view rest_;
};

// Returns the payload for `message`.
template <class Message>
std::string encode(const Message& message) {
  Encoder encoder;
  encoder(message);
  return encoder.take();
}

// Parses a payload. Throws ProtocolError if it is malformed.
template <class Message>
Message decode(std::string_view payload) {
  Message message{};
  Decoder decoder(payload);
  decoder(message);
  return message;
}

// A queue of bytes that read(2) can fill in place, and that can split its content into frames. A
// view into the buffer is valid until the buffer is next written to or trimmed.
class Buffer {
 public:
  std::string_view bytes() const { return {data_.get() + begin_, size()}; }
  size_t size() const { return end_ - begin_; }
  bool empty() const { return begin_ == end_; }
  size_t capacity() const { return capacity_; }

  // Returns at least `count` writable bytes at the back of the queue. Call commit() to keep them.
  std::span<char> room(size_t count) {
    if (empty()) begin_ = end_ = 0;
    if (capacity_ - end_ < count) make_room(count);
    return {data_.get() + end_, capacity_ - end_};
  }
  // Adds the first `count` bytes of the last room() to the queue.
  void commit(size_t count) { end_ += count; }
  // Removes `count` bytes from the front of the queue.
  void consume(size_t count) { begin_ += count; }

  // Copies `more` to the back of the queue.
  void append(std::string_view more) {
    std::copy(more.begin(), more.end(), room(more.size()).data());
    commit(more.size());
  }
  // Copies a whole frame to the back of the queue.
  void append_frame(uint32_t channel, Type type, std::string_view payload) {
    store_header(room(kHeaderBytes + payload.size()).data(), channel, type, payload.size());
    commit(kHeaderBytes);
    append(payload);
  }

  // Returns the first frame's channel, or nothing if its header has not arrived.
  std::optional<uint32_t> next_channel() const {
    if (size() < kHeaderBytes) return std::nullopt;
    return static_cast<uint32_t>(load(data_.get() + begin_ + 4, 4));
  }

  // Removes and returns the first frame, or returns nothing if it is incomplete. Throws
  // ProtocolError if the frame is too long.
  std::optional<Frame> take_frame() {
    if (size() < kHeaderBytes || missing() > 0) return std::nullopt;
    const char* header = data_.get() + begin_;
    const Frame frame{static_cast<uint32_t>(load(header + 4, 4)), static_cast<Type>(header[8]),
                      std::string_view(header + kHeaderBytes, load(header, 4))};
    consume(kHeaderBytes + frame.payload.size());
    return frame;
  }

  // Returns room for the next read from a stream of frames. That is the rest of a large frame and
  // one more header, so that bulk data never has to be moved. Otherwise it is small, so that a
  // quiet stream holds little memory. Throws ProtocolError if the first frame is too long.
  std::span<char> room_for_frames() {
    const size_t wanted = std::max<size_t>(missing() + kHeaderBytes, 4096);
    return room(wanted).first(wanted);
  }

  // Frees the buffer's memory if the buffer is empty and has grown past `keep` bytes.
  void trim(size_t keep) {
    if (empty() && capacity_ > keep) *this = Buffer();
  }

 private:
  // Returns how many more bytes the first frame needs.
  size_t missing() const {
    if (size() < kHeaderBytes) return 0;
    const size_t length = load(data_.get() + begin_, 4);
    if (length > kMaxPayloadBytes) throw ProtocolError("a frame is too long");
    return kHeaderBytes + length - std::min(size(), kHeaderBytes + length);
  }

  void make_room(size_t count) {
    const size_t held = size();
    if (capacity_ < 2 * held + count) {
      capacity_ = 2 * held + count;
      auto larger = std::make_unique_for_overwrite<char[]>(capacity_);
      std::copy_n(data_.get() + begin_, held, larger.get());
      data_ = std::move(larger);
    } else {
      std::memmove(data_.get(), data_.get() + begin_, held);
    }
    begin_ = 0;
    end_ = held;
  }

  std::unique_ptr<char[]> data_;
  size_t capacity_ = 0;
  size_t begin_ = 0;
  size_t end_ = 0;
};

}  // namespace sandhost::protocol
