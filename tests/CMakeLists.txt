add_library(sandhost_test_main OBJECT support/main.cpp)
target_link_libraries(sandhost_test_main PUBLIC sandhost_test_support)

function(sandhost_add_test_program name)
  add_executable(${name} ${ARGN})
  target_link_libraries(${name} PRIVATE sandhost_test_main)
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
  sandhost_link_sanitizers(${name})
  add_dependencies(${name} product)
endfunction()

# Adds the program sandhost-FOLDER-unit for the tests in unit/FOLDER. They reach private classes, so
# they link the given static libraries in place of the product.
function(sandhost_add_private_tests folder)
  set(name sandhost-${folder}-unit)
  sandhost_sources(sources unit/${folder})
  add_executable(${name} ${sources})
  target_link_libraries(${name} PRIVATE ${ARGN} GTest::gmock_main)
  target_compile_options(${name} PRIVATE -O0)
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
  # The linker keeps the tests' copy of a template that the product uses too, so the tests are
  # instrumented as well.
  sandhost_sanitize(${name})
endfunction()

sandhost_add_test_program(sandhost-conformance $<TARGET_OBJECTS:sandhost_cases>)
if(NOT SANDHOST_SANITIZE)
  add_library(sandhost_conformance MODULE $<TARGET_OBJECTS:sandhost_cases>)
  target_link_libraries(sandhost_conformance PRIVATE sandhost_test_main)
endif()
sandhost_sources(sources unit)
sandhost_add_test_program(sandhost-unit ${sources})
target_link_libraries(sandhost-unit PRIVATE sandhost_protocol Boost::headers)
# The asynchronous calls are templates, so sanitizers see them only if their tests are instrumented.
sandhost_sanitize(sandhost-unit)
# The guest's tests send it a driver, as the host does.
target_include_directories(sandhost-unit SYSTEM PRIVATE ${PROJECT_BINARY_DIR}/host/generated)
sandhost_add_private_tests(host sandhost_host_api)
sandhost_add_private_tests(libs sandhost_landlock sandhost_posix sandhost_seccomp
                           sandhost_digest sandhost_tree sandhost_url)
add_subdirectory(fuzz EXCLUDE_FROM_ALL)

set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/test-plugins)
sandhost_add_plugin(faulty plugins/faulty.cpp)
target_link_libraries(sandhost_faulty PRIVATE sandhost_protocol)
add_dependencies(sandhost-host-unit sandhost_faulty)
sandhost_add_plugin(bubblewrap ../plugin-api/example/bubblewrap.c)
sandhost_add_plugin(bubblewrap_cpp ../plugin-api/example/bubblewrap.cpp)
sandhost_add_plugin(hosted ../plugin-api/example/hosted.cpp)
target_link_libraries(sandhost_hosted PRIVATE CURL::libcurl nlohmann_json::nlohmann_json)
# This plugin and its header are frozen as they were when ABI 1.0 was released.
add_library(sandhost_frozen MODULE abi/1.0/plugin.c)
target_include_directories(sandhost_frozen PRIVATE abi/1.0)
foreach(fault no_entry null_table next_major short_table)
  add_library(sandhost_${fault} MODULE plugins/broken.c)
  target_link_libraries(sandhost_${fault} PRIVATE sandhost::plugin)
  target_compile_definitions(sandhost_${fault} PRIVATE BROKEN_${fault})
endforeach()

include(Groups.cmake)
