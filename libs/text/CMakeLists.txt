# The encodings have no sanitizers and no dependencies, because static programs link them too.
add_library(sandhost_text STATIC base64.cpp hex.cpp percent.cpp trace_context.cpp)
target_include_directories(sandhost_text PUBLIC ..)

add_library(sandhost_ip_address STATIC ip_address.cpp)
target_include_directories(sandhost_ip_address PUBLIC ..)
sandhost_sanitize(sandhost_ip_address)

# The digest is a target of its own, so that only the code that hashes loads OpenSSL.
if(NOT SANDHOST_ONLY_GUEST)
  add_library(sandhost_digest STATIC digest.cpp)
  target_link_libraries(sandhost_digest PUBLIC sandhost_text PRIVATE OpenSSL::Crypto)
  sandhost_sanitize(sandhost_digest)
endif()
