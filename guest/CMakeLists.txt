add_library(sandhost_protocol INTERFACE)
target_include_directories(sandhost_protocol INTERFACE . ${PROJECT_SOURCE_DIR}/host/include)

# The guest's layers, from the lowest up. Each is a folder of src/, and includes only from itself
# and the layers before it.
set(layers base stream procfs files limits processes container jobs server)

list(TRANSFORM layers PREPEND src/ OUTPUT_VARIABLE folders)
sandhost_sources(sources ${folders})
add_executable(sandhost-guest ${sources})
target_include_directories(sandhost-guest PRIVATE src)
target_link_libraries(sandhost-guest PRIVATE sandhost_protocol sandhost::plugin sandhost_landlock
                      sandhost_seccomp)
target_compile_options(sandhost-guest PRIVATE -Oz -flto)
target_link_options(sandhost-guest PRIVATE -Oz -flto=auto -static -s LINKER:-z,noseparate-code)
# See src/base/libc_stubs.cpp.
target_link_options(sandhost-guest PRIVATE LINKER:--wrap=__dcgettext,--wrap=__vfwprintf_internal)
set_source_files_properties(src/base/libc_stubs.cpp PROPERTIES COMPILE_OPTIONS -fno-lto)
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
