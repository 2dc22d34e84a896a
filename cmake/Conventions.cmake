# Sets the compiler's flags, and lays the build tree out as an installed one is:
# bin/sandhost, lib/libsandhost.so, lib/sandhost/sandhost-guest and lib/sandhost/plugins/.
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_C_STANDARD 11)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_CXX_FLAGS_RELEASE "-O2")
set(CMAKE_BUILD_RPATH_USE_ORIGIN ON)
# A unity build is quicker from nothing and slower after an edit, so only CI and packages use one.
if(SKBUILD)
  set(is_wheel ON)
endif()
option(CMAKE_UNITY_BUILD "Compile a target's files in batches" "${is_wheel}")
set(CMAKE_UNITY_BUILD_BATCH_SIZE 14)

set(SANDHOST_PRIVATE_DIR lib/sandhost)
set(SANDHOST_PLUGIN_DIR lib/sandhost/plugins)

find_program(CCACHE ccache)
if(CCACHE AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
  set(CMAKE_CXX_COMPILER_LAUNCHER ${CCACHE})
endif()

add_compile_options(-Wall -Wextra -Wshadow -Wno-missing-field-initializers
                    -fstack-protector-strong -ffunction-sections -fdata-sections
                    -fmacro-prefix-map=${PROJECT_SOURCE_DIR}/=)
if(CMAKE_CXX_COMPILER_ID STREQUAL GNU AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 13)
  # GCC 12 gives false warnings about libstdc++'s own string and optional code.
  add_compile_options(-Wno-restrict -Wno-maybe-uninitialized)
elseif(CMAKE_CXX_COMPILER_ID STREQUAL GNU)
  # Later versions wrongly take a reference that a look-up returns to point into its temporary key.
  add_compile_options($<$<COMPILE_LANGUAGE:CXX>:-Wno-dangling-reference>)
endif()
if(CMAKE_CXX_COMPILER_ID STREQUAL GNU AND CMAKE_UNITY_BUILD)
  # GCC treats the files of a unity batch as headers, and then warns of their private types.
  add_compile_options($<$<COMPILE_LANGUAGE:CXX>:-Wno-subobject-linkage>)
endif()
add_link_options(LINKER:--gc-sections LINKER:--as-needed LINKER:-z,relro)
set(CMAKE_COMPILE_WARNING_AS_ERROR ${SANDHOST_WERROR})

# Sets `variable` to the C++ files directly in the given folders, so that a new file needs no entry.
function(sandhost_sources variable)
  list(TRANSFORM ARGN APPEND /*.cpp OUTPUT_VARIABLE patterns)
  file(GLOB files ${patterns})
  # A folder's time changes when a file is added or removed. CONFIGURE_DEPENDS would notice that too,
  # but with it `ninja -n` always finds work, and tools/sandhost asks that whether to build.
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${ARGN})
  set(${variable} ${files} PARENT_SCOPE)
endfunction()

# Applies the chosen sanitizers to a target that runs in the host's process. Programs that run in a
# sandbox are static, and so cannot have sanitizers.
function(sandhost_sanitize target)
  if(SANDHOST_SANITIZE)
    target_compile_options(${target} PRIVATE -fsanitize=${SANDHOST_SANITIZE}
                           -fno-sanitize-recover=all -fno-omit-frame-pointer -Og -g1)
  endif()
  if(SANDHOST_SANITIZE STREQUAL thread)
    # ThreadSanitizer warns of Asio's fences, though it does see the locks beside them.
    target_compile_options(${target} PRIVATE -Wno-tsan)
  endif()
  sandhost_link_sanitizers(${target})
endfunction()

# Links the sanitizers' runtime into a target whose own code is not instrumented.
function(sandhost_link_sanitizers target)
  if(SANDHOST_SANITIZE)
    target_link_options(${target} PRIVATE -fsanitize=${SANDHOST_SANITIZE})
  endif()
endfunction()

# Optimises targets for size. That suits code that most hosts load and that mostly makes system calls.
function(sandhost_keep_small)
  foreach(target IN LISTS ARGN)
    # A target with sanitizers keeps their level. The guest's libraries have none, and stay small.
    get_target_property(options ${target} COMPILE_OPTIONS)
    if(NOT options MATCHES -fsanitize)
      target_compile_options(${target} PRIVATE -Os)
    endif()
  endforeach()
endfunction()

# Builds a target into `folder`, and installs it there.
function(sandhost_place target folder)
  set_target_properties(${target} PROPERTIES
    RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/${folder}
    LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/${folder})
  install(TARGETS ${target} ${ARGN} DESTINATION ${folder})
endfunction()

# Adds the plugin libsandhost_NAME.so, which exports only its entry point.
function(sandhost_add_plugin name)
  set(target sandhost_${name})
  add_library(${target} MODULE ${ARGN})
  target_link_libraries(${target} PRIVATE sandhost::plugin)
  target_compile_definitions(${target} PRIVATE SANDHOST_VERSION="${PROJECT_VERSION}")
  target_link_options(${target} PRIVATE LINKER:-z,defs
                      LINKER:--version-script=${PROJECT_SOURCE_DIR}/plugin-api/plugin.map)
  sandhost_sanitize(${target})
endfunction()

# Writes `header` in the build folder, with a string_view constant for each NAME=FILE[,FILE...].
function(sandhost_embed target header)
  set(output ${CMAKE_CURRENT_BINARY_DIR}/generated/${header})
  string(REGEX REPLACE "(^|;)[A-Za-z]+=|," ";" inputs "${ARGN}")
  add_custom_command(OUTPUT ${output}
    COMMAND ${CMAKE_COMMAND} -DOUTPUT=${output} "-DCONSTANTS=${ARGN}"
            -P ${PROJECT_SOURCE_DIR}/cmake/Embed.cmake
    DEPENDS ${inputs} ${PROJECT_SOURCE_DIR}/cmake/Embed.cmake
    WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR} VERBATIM)
  target_sources(${target} PRIVATE ${output})
  target_include_directories(${target} SYSTEM PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/generated)
endfunction()
