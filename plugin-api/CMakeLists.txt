add_library(sandhost_plugin_api INTERFACE)
add_library(sandhost::plugin ALIAS sandhost_plugin_api)
set_target_properties(sandhost_plugin_api PROPERTIES EXPORT_NAME plugin)
target_include_directories(sandhost_plugin_api INTERFACE
  $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:include>)
install(TARGETS sandhost_plugin_api EXPORT sandhost)
install(DIRECTORY include/ DESTINATION include)

# A project from `sandhost plugin new --language rust` finds the crate here, in a build tree too.
install(DIRECTORY rust DESTINATION share/sandhost PATTERN target EXCLUDE PATTERN Cargo.lock EXCLUDE)
file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/share/sandhost)
file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/rust ${PROJECT_BINARY_DIR}/share/sandhost/rust SYMBOLIC)
