sandhost_add_plugin(local distributions.cpp etc/package_records.cpp etc/selection.cpp etc/snapshot.cpp
                    gpus.cpp guest_launcher.cpp options.cpp plugin.cpp
                    visible_files.cpp)
target_link_libraries(sandhost_local PRIVATE sandhost_confinement sandhost_common_changes
                      nlohmann_json::nlohmann_json)
sandhost_embed(sandhost_local options_schema.hpp kOptionsSchema=options.schema.json)
sandhost_place(sandhost_local ${SANDHOST_PLUGIN_DIR})
sandhost_keep_small(sandhost_local sandhost_common_changes)

# A template interpreter loads this library. Its C++ runtime is linked in and hidden, so that the
# interpreter's extensions can bring their own.
add_library(sandhost-fork MODULE fork_library.cpp)
target_link_libraries(sandhost-fork PRIVATE sandhost_confinement_spawn)
target_link_options(sandhost-fork PRIVATE -static-libstdc++ -static-libgcc -s
                    LINKER:--exclude-libs,ALL LINKER:-z,defs LINKER:-z,now)
sandhost_place(sandhost-fork ${SANDHOST_PLUGIN_DIR})
