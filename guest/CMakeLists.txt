add_library(sandhost_protocol INTERFACE)
target_include_directories(sandhost_protocol INTERFACE .)

add_executable(sandhost-guest
  src/capped_output.cpp src/libc_stubs.cpp src/link.cpp src/main.cpp src/options.cpp src/os.cpp
  src/sandbox.cpp src/server.cpp
  src/container/canary.cpp src/container/keeper.cpp src/container/replay.cpp
  src/container/inspection.cpp src/container/restrictions.cpp
  src/files/changes.cpp src/files/tar.cpp src/files/walker.cpp src/files/workspace.cpp
  src/jobs/accept.cpp src/jobs/confine.cpp
  src/jobs/archive.cpp src/jobs/command.cpp src/jobs/connect.cpp src/jobs/files.cpp
  src/jobs/run.cpp src/jobs/warm.cpp
  src/processes/children.cpp src/processes/environment.cpp src/processes/program.cpp
  src/processes/table.cpp src/processes/thrashing.cpp src/processes/watchdog.cpp
  src/usage/disk_meter.cpp src/usage/hidden_files.cpp src/usage/memory_meter.cpp
  src/usage/open_files.cpp src/usage/sockets.cpp)
target_include_directories(sandhost-guest PRIVATE src)
target_link_libraries(sandhost-guest PRIVATE sandhost_protocol)
target_compile_options(sandhost-guest PRIVATE -Oz -flto)
target_link_options(sandhost-guest PRIVATE -Oz -flto=auto -static -s LINKER:-z,noseparate-code)
# See src/libc_stubs.cpp.
target_link_options(sandhost-guest PRIVATE LINKER:--wrap=__dcgettext,--wrap=__vfwprintf_internal)
set_source_files_properties(src/libc_stubs.cpp PROPERTIES COMPILE_OPTIONS -fno-lto)
set_target_properties(sandhost-guest PROPERTIES POSITION_INDEPENDENT_CODE OFF)
sandhost_place(sandhost-guest ${SANDHOST_PRIVATE_DIR})

set(python_parts boot main channel hooks script errors warmth template generators cell magics display plots pretty threads)
list(TRANSFORM python_parts REPLACE ".+" "drivers/python/\\0.py")
list(JOIN python_parts "," python_parts)
sandhost_embed(sandhost-guest driver_sources.hpp kPythonDriver=${python_parts}
               kBashDriver=drivers/session.bash kNodeDriver=drivers/session.js)

# The parts that every cold start needs.
set(start_up_parts boot main channel hooks script)
list(TRANSFORM start_up_parts REPLACE ".+" "drivers/python/\\0.py")
set(bytecode ${CMAKE_CURRENT_BINARY_DIR}/generated/driver_bytecode.hpp)
file(MAKE_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/generated)
find_program(Python_EXECUTABLE python3 REQUIRED)
add_custom_command(OUTPUT ${bytecode}
  COMMAND ${Python_EXECUTABLE} drivers/precompile.py ${bytecode} ${start_up_parts}
  DEPENDS drivers/precompile.py ${start_up_parts} WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR})
target_sources(sandhost-guest PRIVATE ${bytecode})
