# Renews the generated files of the Python package. They are kept in git, because the client-only
# wheel is built without a compiler or protoc. A file is written only if its content has changed.
add_executable(sandhost-describe describe.cpp)
target_link_libraries(sandhost-describe PRIVATE sandhost_host_description)
set_target_properties(sandhost-describe PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
sandhost_link_sanitizers(sandhost-describe)

set(package ${PROJECT_SOURCE_DIR}/python/sandhost)
set(generator ${CMAKE_CURRENT_SOURCE_DIR}/generate.py)
add_custom_command(OUTPUT _generated.py DEPENDS sandhost-describe ${generator} VERBATIM
  COMMAND ${Python_EXECUTABLE} ${generator} $<TARGET_FILE:sandhost-describe> _generated.py
  COMMAND ${CMAKE_COMMAND} -E copy_if_different _generated.py ${package})
set(outputs _generated.py)

if(SANDHOST_SERVER)
  set(protos ${PROJECT_SOURCE_DIR}/server/proto)
  add_custom_command(OUTPUT sandhost.binpb DEPENDS ${protos}/sandhost/v1/sandhost.proto VERBATIM
    COMMAND ${PROTOC} -I ${protos} -o sandhost.binpb sandhost/v1/sandhost.proto
    COMMAND ${CMAKE_COMMAND} -E copy_if_different sandhost.binpb ${package}/remote)
  list(APPEND outputs sandhost.binpb)
endif()

add_custom_target(sandhost_bindings ALL DEPENDS ${outputs})
add_dependencies(product sandhost_bindings)
