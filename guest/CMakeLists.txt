# The guest, the static program that runs inside every sandbox, and the protocol that it speaks.
add_library(sandhost_protocol INTERFACE)
# The protocol needs only <sandhost/error_code.hpp> from the host's headers.
target_include_directories(sandhost_protocol INTERFACE . ${PROJECT_SOURCE_DIR}/host/include)

# The guest's layers, from the lowest up. Each is a folder of src/, and includes only from itself
# and the layers before it.
set(layers base stream procfs files limits processes container jobs server)

list(TRANSFORM layers PREPEND src/ OUTPUT_VARIABLE folders)
sandhost_sources(sources ${folders})
add_executable(sandhost-guest ${sources})
target_include_directories(sandhost-guest PRIVATE src)
target_link_libraries(sandhost-guest PRIVATE sandhost_protocol sandhost::plugin sandhost_posix
                      sandhost_landlock sandhost_seccomp sandhost_text sandhost_tree_static)
sandhost_place(sandhost-guest ${SANDHOST_PRIVATE_DIR})

# The guest must stay under SANDHOST_GUEST_MAX_BYTES, so every build type compiles it for size.
# guest.map shows where the bytes go.
set_target_properties(sandhost-guest PROPERTIES POSITION_INDEPENDENT_CODE OFF)
target_compile_options(sandhost-guest PRIVATE -Oz -flto)
target_link_options(sandhost-guest PRIVATE -Oz -flto=auto -static -s LINKER:-z,noseparate-code
                    LINKER:-Map=${CMAKE_CURRENT_BINARY_DIR}/guest.map)

# Sends the references to each of the glibc symbols in ARGN to `stub`, in src/base/libc_stubs.cpp.
function(sandhost_guest_stub stub)
  foreach(symbol IN LISTS ARGN)
    target_link_options(sandhost-guest PRIVATE LINKER:--wrap=${symbol})
    if(NOT stub STREQUAL __wrap_${symbol})
      target_link_options(sandhost-guest PRIVATE LINKER:--defsym=__wrap_${symbol}=${stub})
    endif()
  endforeach()
endfunction()
sandhost_guest_stub(sandhost_no_stdio fprintf __fprintf_chk fwrite _IO_fputs sprintf __snprintf)
sandhost_guest_stub(sandhost_no_object stderr __wcsmbs_gconv_fcts_c)
sandhost_guest_stub(sandhost_no_library_paths _dl_init_paths _dl_init_static_paths)
sandhost_guest_stub(__wrap___assert_fail __assert_fail)
sandhost_guest_stub(__wrap_gettext gettext)
sandhost_guest_stub(__wrap_strerror strerror)
sandhost_guest_stub(__wrap_strerror_r strerror_r __strerror_r)
sandhost_guest_stub(__wrap_strtol strtol __isoc23_strtol)
sandhost_guest_stub(__wrap_strtoul strtoul __isoc23_strtoul)
sandhost_guest_stub(__wrap___ctype_init __ctype_init)
sandhost_guest_stub(__wrap_sched_getaffinity sched_getaffinity)
# Link-time optimisation would drop the stubs, because it cannot see glibc's references to them.
set_source_files_properties(src/base/libc_stubs.cpp PROPERTIES COMPILE_OPTIONS -fno-lto)

file(GLOB drivers drivers/python/*.py)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS drivers/python)
set(generated ${CMAKE_CURRENT_BINARY_DIR}/generated)
file(MAKE_DIRECTORY ${generated})
add_custom_command(OUTPUT ${generated}/embedded_drivers.hpp
  COMMAND ${Python_EXECUTABLE} ${CMAKE_CURRENT_SOURCE_DIR}/drivers/embed.py
          ${generated}/embedded_drivers.hpp ${cloudpickle_source}
  DEPENDS drivers/embed.py drivers/sitecustomize.py ${drivers} ${cloudpickle_source} VERBATIM)
target_sources(sandhost-guest PRIVATE ${generated}/embedded_drivers.hpp)
target_include_directories(sandhost-guest SYSTEM PRIVATE ${generated})
