# `sandhost config check` is this program, because the `server` section needs OpenSSL and Boost.URL,
# which `sandhost` does not load. It needs no gRPC, and so is built even where the server is not.
add_executable(sandhost-config-check main.cpp ../core/address.cpp ../core/settings.cpp)
target_include_directories(sandhost-config-check PRIVATE ..)
target_link_libraries(sandhost-config-check PRIVATE sandhost::sandhost sandhost_digest sandhost_posix
                      sandhost_url nlohmann_json::nlohmann_json OpenSSL::SSL)
set_target_properties(sandhost-config-check PROPERTIES INSTALL_RPATH $ORIGIN/..)
sandhost_sanitize(sandhost-config-check)
sandhost_keep_small(sandhost-config-check)
sandhost_place(sandhost-config-check ${SANDHOST_PRIVATE_DIR})
add_dependencies(sandhost_cli sandhost-config-check)
