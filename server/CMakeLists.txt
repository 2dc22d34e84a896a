# sandhost-server. core/ holds what every protocol shares, and includes nothing from the other folders.
# grpc/ and http/ each serve one protocol, and the files at the top tie them together.
# client/ is the other end, which the command line loads for --server.
set(protos ${CMAKE_CURRENT_SOURCE_DIR}/proto)
set(generated ${CMAKE_CURRENT_BINARY_DIR}/generated)
set(messages ${generated}/sandhost/v1/sandhost.pb.cc ${generated}/sandhost/v1/sandhost.grpc.pb.cc
             ${generated}/grpc/health/v1/health.pb.cc ${generated}/grpc/health/v1/health.grpc.pb.cc)
file(MAKE_DIRECTORY ${generated})
add_custom_command(OUTPUT ${messages} VERBATIM
  DEPENDS ${protos}/sandhost/v1/sandhost.proto grpc/health/v1/health.proto
  COMMAND ${PROTOC} -I ${protos} -I ${CMAKE_CURRENT_SOURCE_DIR} --cpp_out=${generated} --grpc_out=${generated}
          --plugin=protoc-gen-grpc=${GRPC_CPP_PLUGIN} sandhost/v1/sandhost.proto
          grpc/health/v1/health.proto)
add_library(sandhost_messages OBJECT ${messages})
set_source_files_properties(${generated}/grpc/health/v1/health.pb.cc
                            PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
target_include_directories(sandhost_messages SYSTEM PUBLIC ${generated})
target_link_libraries(sandhost_messages PUBLIC PkgConfig::GRPC)
# The generated code is exempt from warnings and from the linter.
target_compile_options(sandhost_messages PRIVATE -w -O1)
set_target_properties(sandhost_messages PROPERTIES EXPORT_COMPILE_COMMANDS OFF)

sandhost_sources(sources core)
add_library(sandhost_server_core STATIC ${sources})
target_include_directories(sandhost_server_core PUBLIC .)
target_link_libraries(sandhost_server_core PUBLIC sandhost::sandhost sandhost_digest sandhost_posix
  sandhost_url nlohmann_json::nlohmann_json spdlog::spdlog PRIVATE OpenSSL::SSL)
sandhost_sanitize(sandhost_server_core)

sandhost_sources(sources . grpc http)
add_executable(sandhost_server ${sources})
set_target_properties(sandhost_server PROPERTIES OUTPUT_NAME sandhost-server INSTALL_RPATH $ORIGIN/../lib
                      UNITY_BUILD_BATCH_SIZE 0)
# These files need Beast or CLI11 and not gRPC, so they gain nothing from sharing its batch.
set_source_files_properties(command_line.cpp http/metrics_server.cpp
                            PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
target_link_libraries(sandhost_server PRIVATE sandhost_server_core sandhost_messages Boost::headers
  CLI11::CLI11)
# The reflection library registers itself, so the linker would otherwise drop it as unused.
target_link_libraries(sandhost_server PRIVATE -Wl,--no-as-needed ${GRPC_REFLECTION_LIBRARY} -Wl,--as-needed)
sandhost_sanitize(sandhost_server)
sandhost_place(sandhost_server bin)
add_dependencies(sandhost_server sandhost_messages)

sandhost_sources(sources client)
add_library(sandhost-client MODULE ${sources} grpc/messages.cpp)
set_target_properties(sandhost-client PROPERTIES INSTALL_RPATH $ORIGIN/..)
target_link_libraries(sandhost-client PRIVATE sandhost_server_core sandhost_messages sandhost_tls_setup)
target_link_options(sandhost-client PRIVATE LINKER:-z,defs)
sandhost_sanitize(sandhost-client)
sandhost_place(sandhost-client ${SANDHOST_PRIVATE_DIR})
add_dependencies(sandhost-client sandhost_messages)
add_dependencies(product sandhost-client)

install(DIRECTORY ${protos} DESTINATION share/sandhost)
