# Only the plugins that call an engine over a socket link this target, so no other loads libcurl.
sandhost_sources(sources .)
add_library(sandhost_common_net STATIC ${sources})
target_link_libraries(sandhost_common_net
  PUBLIC sandhost_common sandhost_tls_setup sandhost_url Boost::headers Threads::Threads
  PRIVATE CURL::libcurl)
target_compile_definitions(sandhost_common_net PRIVATE SANDHOST_VERSION="${PROJECT_VERSION}")
sandhost_sanitize(sandhost_common_net)
