sandhost_add_plugin(docker api.cpp discovery.cpp images.cpp plugin.cpp container_spec.cpp
                    garbage.cpp guest_volume.cpp leftovers.cpp mounts.cpp)
target_link_libraries(sandhost_docker PRIVATE sandhost_common_changes sandhost_common_net)
sandhost_embed(sandhost_docker options_schema.hpp kOptionsSchema=options.schema.json)
sandhost_place(sandhost_docker ${SANDHOST_PLUGIN_DIR})
