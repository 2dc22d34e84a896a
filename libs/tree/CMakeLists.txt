# Tracks the changes in a tree of files, and copies them to another tree.
sandhost_sources(sources .)
add_library(sandhost_tree STATIC ${sources})
target_link_libraries(sandhost_tree PUBLIC sandhost_posix)
sandhost_sanitize(sandhost_tree)
sandhost_keep_small(sandhost_tree)
# The guest has a second build, which has no sanitizers and is shrunk together with its own code.
add_library(sandhost_tree_static OBJECT ${sources})
target_link_libraries(sandhost_tree_static PUBLIC sandhost_posix)
target_compile_options(sandhost_tree_static PRIVATE -Oz -flto)
set_target_properties(sandhost_tree_static PROPERTIES POSITION_INDEPENDENT_CODE OFF)
# The hash is the one part whose speed matters more than its size.
set_source_files_properties(hasher.cpp PROPERTIES COMPILE_OPTIONS -O2)
