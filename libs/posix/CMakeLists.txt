# Wrappers over system calls. The static guest links them, so they use no iostream, locale,
# <filesystem> or <regex>, and they are built without sanitizers.
sandhost_sources(sources .)
add_library(sandhost_posix STATIC ${sources})
target_include_directories(sandhost_posix PUBLIC ..)
target_link_libraries(sandhost_posix PUBLIC sandhost::plugin)

# The calls that only Linux has. The host must not link this library.
sandhost_sources(sources linux)
add_library(sandhost_posix_linux STATIC ${sources})
target_link_libraries(sandhost_posix_linux PUBLIC sandhost_posix)
sandhost_keep_small(sandhost_posix sandhost_posix_linux)
