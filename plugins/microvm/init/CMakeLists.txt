# The first process in each VM.
sandhost_sources(sources .)
add_executable(sandhost-vm-init ${sources})
target_include_directories(sandhost-vm-init PRIVATE ../..)
target_link_libraries(sandhost-vm-init PRIVATE sandhost_posix)
target_link_options(sandhost-vm-init PRIVATE -static -s)
sandhost_place(sandhost-vm-init ${SANDHOST_PLUGIN_DIR})
