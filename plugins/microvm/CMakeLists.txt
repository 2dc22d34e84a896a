# init/ runs in each VM. The other files run in the host's process.
add_subdirectory(init)

sandhost_sources(sources .)
sandhost_add_plugin(microvm ${sources})
target_link_libraries(sandhost_microvm PRIVATE sandhost_common sandhost_common_changes
                      sandhost_confinement sandhost_digest)
sandhost_embed(sandhost_microvm options_schema.hpp kOptionsSchema=options.schema.json)
sandhost_place(sandhost_microvm ${SANDHOST_PLUGIN_DIR})
