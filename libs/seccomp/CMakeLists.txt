# The generator compiles every filter with libseccomp during the build. Compiling one takes longer
# than making a sandbox, and libseccomp would not fit in the guest.
if(SANDHOST_ONLY_GUEST)
  # The host's build has run the generator already, which writes the filters of both architectures.
  set(generated ${SANDHOST_FILTERS_FOLDER})
else()
  sandhost_sources(sources generator)
  add_executable(sandhost_generate_filters ${sources})
  target_include_directories(sandhost_generate_filters SYSTEM PRIVATE ${SECCOMP_INCLUDE_DIR})
  target_link_libraries(sandhost_generate_filters PRIVATE sandhost_posix ${SECCOMP_LIBRARY})

  set(generated ${CMAKE_CURRENT_BINARY_DIR}/generated)
  file(MAKE_DIRECTORY ${generated})
  add_custom_command(OUTPUT ${generated}/compiled_filters.hpp
    COMMAND sandhost_generate_filters ${generated}/compiled_filters.hpp
    DEPENDS sandhost_generate_filters)
endif()

# Static programs link this library, so it is built without sanitizers.
add_library(sandhost_seccomp STATIC filters.cpp size_calls.cpp ${generated}/compiled_filters.hpp)
target_include_directories(sandhost_seccomp SYSTEM PRIVATE ${generated})
target_link_libraries(sandhost_seccomp PUBLIC sandhost_posix)
sandhost_keep_small(sandhost_seccomp)
