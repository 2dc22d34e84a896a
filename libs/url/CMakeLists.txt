# Boost.URL is a shared library here, because Debian's static build cannot go into a plugin.
# libsandhost must not link this target: the host parses URLs with the policy's stricter parser.
add_library(sandhost_url STATIC url.cpp)
target_include_directories(sandhost_url PUBLIC ..)
target_link_libraries(sandhost_url PRIVATE Boost::url)
sandhost_sanitize(sandhost_url)
