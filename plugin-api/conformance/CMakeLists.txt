# The conformance suite. It is part of the product, because `sandhost plugin test` runs it.
add_library(sandhost_test_support STATIC support/backend.cpp support/environment.cpp support/fixture.cpp support/leaks.cpp)
target_include_directories(sandhost_test_support PUBLIC .)
target_link_libraries(sandhost_test_support PUBLIC sandhost::sandhost sandhost::plugin GTest::gmock)
# The tests spend their time waiting for sandboxes, so optimising them would only slow the build.
target_compile_options(sandhost_test_support PUBLIC -O0)

sandhost_sources(cases cases)
add_library(sandhost_cases OBJECT ${cases})
target_link_libraries(sandhost_cases PUBLIC sandhost_test_support PRIVATE nlohmann_json::nlohmann_json)

if(NOT SANDHOST_SANITIZE)
  sandhost_sources(kit kit)
  add_executable(sandhost-plugin-test ${kit})
  target_link_libraries(sandhost-plugin-test PRIVATE sandhost_cases sandhost_posix Boost::headers
                        CLI11::CLI11 nlohmann_json::nlohmann_json)
  set_target_properties(sandhost-plugin-test PROPERTIES INSTALL_RPATH $ORIGIN/..)
  sandhost_place(sandhost-plugin-test ${SANDHOST_PRIVATE_DIR})
  add_dependencies(product sandhost-plugin-test)
endif()
