# Static programs link this library, so it is built without sanitizers.
add_library(sandhost_landlock STATIC ruleset.cpp)
target_link_libraries(sandhost_landlock PUBLIC sandhost_posix)
sandhost_keep_small(sandhost_landlock)
