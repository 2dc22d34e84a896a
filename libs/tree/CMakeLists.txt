# Tracks the changes in a tree of files, and copies them to another tree. The guest links
# sandhost_tree_static, which under a sanitizer is a second build without it.
sandhost_sources(sources .)
add_library(sandhost_tree STATIC ${sources})
set(targets sandhost_tree)
if(SANDHOST_SANITIZE)
  sandhost_sanitize(sandhost_tree)
  add_library(sandhost_tree_static STATIC ${sources})
  list(APPEND targets sandhost_tree_static)
else()
  add_library(sandhost_tree_static ALIAS sandhost_tree)
endif()
foreach(target IN LISTS targets)
  target_link_libraries(${target} PUBLIC sandhost_posix)
  sandhost_keep_small(${target})
endforeach()
# The hash is the one part whose speed matters more than its size.
set_source_files_properties(hasher.cpp PROPERTIES COMPILE_OPTIONS -O2)
