add_library(sandhost_test_support STATIC support/fixture.cpp support/leaks.cpp support/main.cpp)
target_include_directories(sandhost_test_support PUBLIC .)
target_link_libraries(sandhost_test_support PUBLIC sandhost::sandhost sandhost::plugin GTest::gmock)
target_compile_options(sandhost_test_support PUBLIC -O0)

function(sandhost_add_test_program name)
  add_executable(${name} ${ARGN})
  target_link_libraries(${name} PRIVATE sandhost_test_support)
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
  sandhost_link_sanitizers(${name})
  add_dependencies(${name} product)
endfunction()

sandhost_add_test_program(sandhost-conformance conformance/isolation.cpp conformance/lifetime.cpp
  conformance/limits.cpp conformance/operations.cpp conformance/scripts.cpp conformance/sessions.cpp)
sandhost_add_test_program(sandhost-unit unit/config.cpp unit/embedding.cpp unit/local.cpp
  unit/routing.cpp unit/text.cpp)
target_link_libraries(sandhost-unit PRIVATE sandhost_protocol Boost::headers)

set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/test-plugins)
sandhost_add_plugin(faulty plugins/faulty.cpp)
target_link_libraries(sandhost_faulty PRIVATE sandhost_protocol)
sandhost_add_plugin(bubblewrap ../plugin-api/example/bubblewrap.c)
foreach(fault no_entry null_table next_major short_table)
  add_library(sandhost_${fault} MODULE plugins/broken.c)
  target_link_libraries(sandhost_${fault} PRIVATE sandhost::plugin)
  target_compile_definitions(sandhost_${fault} PRIVATE BROKEN_${fault})
endforeach()

# Tests labelled `full` run only under tools/test --full.
set(quick "-*Slow*")
set(short "Isolation.*:Limit.*:Lifetime.*:*Ordinary*:*Interrupt*:*Workspace*-*Slow*")
set(config ${CMAKE_CURRENT_SOURCE_DIR}/rigs/local.yaml)

function(sandhost_conform backend user filter label)
  set(command sandhost-conformance --config ${config})
  if(user STREQUAL ordinary)
    set(command ${CMAKE_CURRENT_SOURCE_DIR}/support/as-ordinary-user ${PROJECT_BINARY_DIR} ${config}
                sandhost-conformance)
  endif()
  set(name conformance.${backend}.${user}.${label})
  add_test(NAME ${name} COMMAND ${command} --backend ${backend} --gtest_filter=${filter})
  set_tests_properties(${name} PROPERTIES LABELS ${label} TIMEOUT 900)
endfunction()

add_test(NAME unit COMMAND sandhost-unit --gtest_filter=${quick})
add_test(NAME unit.slow COMMAND sandhost-unit --gtest_filter=*Slow*)
set_tests_properties(unit.slow PROPERTIES LABELS full)
sandhost_conform(local caller ${quick} whole)
if(NOT SANDHOST_SANITIZE)
  sandhost_conform(fallback ordinary ${quick} whole)
  sandhost_conform(local ordinary ${short} short)
  sandhost_conform(fallback-abi2 ordinary ${short} short)
  sandhost_conform(fallback-abi4 caller ${short} short)
  # The example claims only that the host does the rest.
  set(example ${PROJECT_BINARY_DIR}/example-plugin.yaml)
  file(WRITE ${example} "{plugin_paths: [lib/test-plugins], backends: {bubblewrap: {}}}")
  add_test(NAME conformance.example COMMAND sandhost-conformance --config ${example}
           --gtest_filter=Cells.*:Operations.*:Script.*Warm-*Slow*)

  sandhost_conform(local caller *Slow* full)
  sandhost_conform(local ordinary -Slow.* full)
  sandhost_conform(fallback ordinary *Slow*-Slow.* full)
  sandhost_conform(fallback caller ${quick} full)
  sandhost_conform(unforked caller ${quick} full)
  sandhost_conform(fallback-abi2 ordinary ${quick} full)
  sandhost_conform(fallback-abi4 ordinary ${quick} full)
endif()
