#include "grpc/encoding.hpp"

#include <google/protobuf/io/coded_stream.h>

#include <array>
#include <climits>
#include <cstdint>
#include <utility>

#include "grpc/messages.hpp"

namespace sandhost::server {
namespace {

constexpr size_t kQuickToEncodeBytes = size_t{64} << 10;
// One item of a list takes about as long to encode as this many bytes of text.
constexpr size_t kListItemBytes = 512;
constexpr size_t kQuickToFreeBytes = size_t{1} << 20;

// Returns a slice of `bytes`, which `owner` keeps alive until gRPC has finished with them.
template <class Owner>
grpc::Slice slice_owning(std::unique_ptr<Owner> owner, void* bytes, size_t size) {
  const auto destroy = [](void* given) { delete static_cast<Owner*>(given); };
  return {bytes, size, destroy, owner.release()};
}

// Memory that is freed on the worker.
class LargeBlock {
 public:
  LargeBlock(size_t size, Worker::Post post)
      : bytes_(::operator new(size), [](void* bytes) { ::operator delete(bytes); }),
        post_(std::move(post)) {}
  LargeBlock(const LargeBlock&) = delete;
  LargeBlock& operator=(const LargeBlock&) = delete;
  ~LargeBlock() {
    post_([bytes = std::move(bytes_)] {});
  }

  void* data() const { return bytes_.get(); }

 private:
  std::shared_ptr<void> bytes_;
  Worker::Post post_;
};

grpc::Slice allocate_slice(size_t size, const Worker::Post& post) {
  if (size <= kQuickToFreeBytes) return grpc::Slice(size);
  auto block = std::make_unique<LargeBlock>(size, post);
  void* bytes = block->data();
  return slice_owning(std::move(block), bytes, size);
}

// Returns a message that has only `field`, which holds bytes or an encoded message.
grpc::ByteBuffer message_with(uint32_t field, const grpc::Slice& content) {
  using google::protobuf::io::CodedOutputStream;
  constexpr uint32_t kLengthDelimited = 2;
  std::array<uint8_t, 16> head{};
  uint8_t* end = CodedOutputStream::WriteTagToArray(field << 3 | kLengthDelimited, head.data());
  end = CodedOutputStream::WriteVarint64ToArray(content.size(), end);
  const std::array parts{grpc::Slice(head.data(), static_cast<size_t>(end - head.data())), content};
  return {parts.data(), parts.size()};
}

}  // namespace

bool is_slow_to_encode(const Result& result) {
  const size_t items = result.files.size() + result.displays.size() + result.entries.size() +
                       result.deleted.size() + result.sessions.size();
  size_t bytes = (items * kListItemBytes) + result.out.size() + result.err.size();
  if (result.error) bytes += result.error->message.size() + result.error->traceback.size();
  if (bytes > kQuickToEncodeBytes) return true;
  for (const File& file : result.files) bytes += file.content.size();
  for (const Display& display : result.displays) {
    for (const auto& [mime_type, text] : display) bytes += text.size();
  }
  return bytes > kQuickToEncodeBytes;
}

EncodedResult encode(Result result, const Worker::Post& post) {
  const v1::Result message = to_message(std::move(result));
  const size_t size = message.ByteSizeLong();
  if (size > INT_MAX) {
    throw Error(ErrorCode::too_large, "the result is larger than the 2GiB of a gRPC message",
                Status::lost);
  }
  auto bytes = std::make_shared<const grpc::Slice>(allocate_slice(size, post));
  // The slice is new, so nothing else can see it change.
  message.SerializeWithCachedSizesToArray(const_cast<uint8_t*>(bytes->begin()));
  return bytes;
}

grpc::ByteBuffer result_event(const grpc::Slice& result) {
  return message_with(v1::Event::kResultFieldNumber, result);
}

grpc::ByteBuffer output_event(Chunk chunk) {
  auto owner = std::make_unique<std::string>(std::move(chunk.data));
  std::string& data = *owner;
  return message_with(chunk.stream == Chunk::Stream::out ? v1::Event::kStdoutFieldNumber
                                                         : v1::Event::kStderrFieldNumber,
                      slice_owning(std::move(owner), data.data(), data.size()));
}

grpc::ByteBuffer tool_call_event(ToolCall call) {
  v1::ToolCall message;
  message.set_id(call.id);
  message.set_name(std::move(call.name));
  message.set_arguments(std::move(call.arguments));
  message.set_is_withdrawn(call.is_withdrawn);
  return message_with(v1::Event::kToolCallFieldNumber, grpc::Slice(message.SerializeAsString()));
}

grpc::ByteBuffer accepted_event() {
  v1::Event event;
  event.set_accepted(true);
  const grpc::Slice bytes(event.SerializeAsString());
  return {&bytes, 1};
}

}  // namespace sandhost::server
