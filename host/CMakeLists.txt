# What reads and judges untrusted text, apart so that the property tests and fuzzers can link it.
add_library(sandhost_readers OBJECT
  src/config/document.cpp src/config/schema.cpp
  src/policy/address.cpp src/policy/glob.cpp src/policy/judge.cpp src/policy/load.cpp
  src/policy/native.cpp src/policy/overlap.cpp src/policy/patterns.cpp
  src/policy/target.cpp src/proxy/credentials.cpp src/proxy/message.cpp src/proxy/screen.cpp
  src/text/encodings.cpp src/text/json_reader.cpp src/text/units.cpp src/text/words.cpp)
target_include_directories(sandhost_readers PUBLIC src include)
target_link_libraries(sandhost_readers PUBLIC sandhost::plugin sandhost_protocol Boost::headers
  nlohmann_json::nlohmann_json spdlog::spdlog yaml-cpp::yaml-cpp)
sandhost_embed(sandhost_readers policy_schema.hpp
               kPolicySchema=${PROJECT_SOURCE_DIR}/config/policy.schema.json)
sandhost_sanitize(sandhost_readers)

add_library(sandhost SHARED
  src/api/c_api.cpp src/api/core.cpp src/api/host.cpp src/api/operation.cpp src/api/plugins.cpp
  src/api/policy.cpp
  src/backend/backend.cpp src/backend/enforcement.cpp
  src/backend/engine.cpp src/backend/guest_link.cpp src/backend/registry.cpp
  src/config/config.cpp src/config/limits.cpp src/config/load.cpp src/config/security.cpp
  src/dispatch/admission.cpp
  src/dispatch/attempts.cpp src/dispatch/collector.cpp src/dispatch/dispatcher.cpp
  src/dispatch/exchange.cpp src/dispatch/forwarder.cpp src/dispatch/peer_user.cpp
  src/runtime/gate.cpp src/dispatch/run.cpp
  src/dispatch/repeat_filter.cpp src/dispatch/script.cpp src/dispatch/sessions.cpp src/dispatch/validate.cpp
  src/proxy/connection.cpp src/proxy/proxy.cpp src/proxy/streams.cpp src/proxy/upstream.cpp
  src/proxy/attribution.cpp src/proxy/resolver.cpp src/proxy/wire.cpp
  src/runtime/audit.cpp src/runtime/buffer_budget.cpp
  src/runtime/log.cpp src/runtime/loop.cpp src/runtime/progress.cpp
  src/runtime/workers.cpp src/text/json_writer.cpp)
add_library(sandhost::sandhost ALIAS sandhost)
target_compile_features(sandhost PUBLIC cxx_std_20)
target_include_directories(sandhost PRIVATE src
  PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:include>)
target_compile_definitions(sandhost PRIVATE BOOST_DLL_USE_STD_FS
  SANDHOST_VERSION="${PROJECT_VERSION}" SANDHOST_DEFAULT_BACKEND="${SANDHOST_DEFAULT_BACKEND}")
target_link_libraries(sandhost PRIVATE sandhost_readers Threads::Threads ${CMAKE_DL_LIBS})
target_link_options(sandhost PRIVATE LINKER:-z,defs LINKER:-Bsymbolic-functions
                    LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
if(NOT SKBUILD) # A wheel cannot hold the symlink.
  set_target_properties(sandhost PROPERTIES SOVERSION 1)
endif()
sandhost_embed(sandhost config_schema.hpp
               kConfigSchema=${PROJECT_SOURCE_DIR}/config/sandhost.schema.json)
sandhost_embed(sandhost node_proxy.hpp kNodeProxy=src/proxy/node_proxy.js)
# So that abidiff sees the C API's types.
set_source_files_properties(src/api/c_api.cpp PROPERTIES COMPILE_OPTIONS -g2)
sandhost_sanitize(sandhost)
sandhost_place(sandhost lib EXPORT sandhost)

add_library(sandhost-tls MODULE src/proxy/tls.cpp)
target_include_directories(sandhost-tls PRIVATE src)
target_link_libraries(sandhost-tls PRIVATE OpenSSL::SSL)
sandhost_sanitize(sandhost-tls)
sandhost_place(sandhost-tls ${SANDHOST_PRIVATE_DIR})

add_dependencies(sandhost sandhost-guest sandhost-tls)
install(DIRECTORY include/ DESTINATION include)
if(SANDHOST_SANITIZE STREQUAL thread) # Asio has fences, beside the locks that the sanitizer does see.
  target_compile_options(sandhost PRIVATE -Wno-tsan)
endif()
