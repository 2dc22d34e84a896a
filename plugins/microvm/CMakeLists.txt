# init/ is the first process in each VM. The other files run in the host's process.
sandhost_sources(sources init)
add_executable(sandhost-vm-init ${sources})
target_include_directories(sandhost-vm-init PRIVATE ..)
target_link_libraries(sandhost-vm-init PRIVATE sandhost_posix_linux)
target_link_options(sandhost-vm-init PRIVATE -static -s)
sandhost_place(sandhost-vm-init ${SANDHOST_PLUGIN_DIR})

sandhost_sources(sources .)
sandhost_add_plugin(microvm ${sources})
target_link_libraries(sandhost_microvm PRIVATE sandhost_common sandhost_common_changes
                      sandhost_confinement sandhost_digest)
sandhost_embed(sandhost_microvm options_schema.hpp kOptionsSchema=options.schema.json)
sandhost_place(sandhost_microvm ${SANDHOST_PLUGIN_DIR})
