# Wrappers over system calls. The static guest links them, so they use no iostream, locale,
# <filesystem> or <regex>, and they are built without sanitizers. linux/ is for the parts that only
# run on Linux, and the other parts reach it through portability.hpp.
sandhost_sources(sources . linux)
add_library(sandhost_posix STATIC ${sources})
target_include_directories(sandhost_posix PUBLIC ..)
target_link_libraries(sandhost_posix PUBLIC sandhost::plugin)
sandhost_keep_small(sandhost_posix)
