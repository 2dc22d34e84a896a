cmake_minimum_required(VERSION 3.25)
project(sandhost VERSION 0.1.0 DESCRIPTION "Runs the code that AI agents write" LANGUAGES C CXX)

option(SANDHOST_TESTS "Build the tests and the benchmark" OFF)
option(SANDHOST_SERVER "Build the gRPC server" ON)
option(SANDHOST_WERROR "Treat warnings as errors" "$ENV{SANDHOST_WERROR}")
set(SANDHOST_SANITIZE "" CACHE STRING "Sanitizers for the host's side, such as address,undefined")

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()

# A config that names no backend gets this one.
set(SANDHOST_DEFAULT_BACKEND local)

include(cmake/Conventions.cmake)
include(cmake/Cloudpickle.cmake)

# cmake/OtherGuest.cmake sets this, to cross-compile only the programs that run in a sandbox.
if(SANDHOST_ONLY_GUEST)
  add_subdirectory(plugin-api)
  add_subdirectory(libs)
  add_subdirectory(guest)
  add_subdirectory(plugins/microvm/init)
  return()
endif()

include(cmake/Dependencies.cmake)

add_subdirectory(plugin-api)
add_subdirectory(libs)
add_subdirectory(guest)
add_subdirectory(plugins/common)
add_subdirectory(plugins/common/confinement)
add_subdirectory(plugins/local)
add_subdirectory(plugins/command)
add_subdirectory(plugins/docker)
add_subdirectory(plugins/gke)
add_subdirectory(plugins/microvm)
add_subdirectory(plugins/openshell)
add_subdirectory(host)
add_subdirectory(tools/cli)
add_subdirectory(server/check)
add_subdirectory(tools/image)
add_custom_target(product DEPENDS sandhost_cli sandhost_local sandhost-local-helper sandhost-fork
                  sandhost_docker sandhost_gke sandhost_microvm sandhost-vm-init sandhost_image
                  sandhost_openshell sandhost_command)
include(cmake/OtherGuest.cmake)
if(SANDHOST_SERVER)
  add_subdirectory(server)
  add_dependencies(product sandhost_server)
endif()
if(NOT SKBUILD) # A wheel takes the Python package as it is.
  add_subdirectory(tools/bindings)
endif()
add_subdirectory(plugin-api/conformance)
if(SANDHOST_TESTS)
  enable_testing()
  add_subdirectory(tests)
  add_subdirectory(tools/benchmark)
endif()

include(cmake/Package.cmake)
