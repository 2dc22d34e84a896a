// Tests how a save's manifest is read.
#include "store/manifest.hpp"

#include <fmt/core.h>
#include <gtest/gtest.h>

#include <string>

#include "tree/hasher.hpp"

namespace sandhost::detail {
namespace {

// Returns a manifest whose own checksum is right, with `bytes` as the size of its one layer.
std::string manifest_with_size(const std::string& bytes) {
  Manifest manifest;
  Layer& layer = manifest.layers.emplace_back();
  layer.file = "a.layer";
  layer.bytes = 777;
  std::string body = encode_manifest(manifest);
  body.erase(0, body.find('\n') + 1);
  body.replace(body.find("777"), 3, bytes);
  return fmt::format("sandhost save 1 {:016x}\n{}", tree::Hasher::of(body), body);
}

TEST(Manifests, ANumberThatDoesNotFitIsDamage) {
  EXPECT_EQ(decode_manifest(manifest_with_size("18446744073709551615"), "m").bytes(), UINT64_MAX);
  for (const char* bytes : {"71273027614942760014", "1e300", "1.5", "-1"})
    EXPECT_THROW(decode_manifest(manifest_with_size(bytes), "m"), Error) << bytes;
}

}  // namespace
}  // namespace sandhost::detail
