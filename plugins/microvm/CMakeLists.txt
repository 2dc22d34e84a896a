# init/ is the VM's first process. The rest runs in the host's.
add_executable(sandhost-vm-init init/main.cpp init/system.cpp)
target_link_libraries(sandhost-vm-init PRIVATE sandhost_common_os)
target_link_options(sandhost-vm-init PRIVATE -static -s)
sandhost_place(sandhost-vm-init ${SANDHOST_PLUGIN_DIR})

sandhost_add_plugin(microvm hypervisor.cpp image.cpp machine.cpp plugin.cpp qemu.cpp snapshot.cpp)
target_link_libraries(sandhost_microvm PRIVATE sandhost_common sandhost_common_changes
                      sandhost_local_client)
sandhost_embed(sandhost_microvm options_schema.hpp kOptionsSchema=options.schema.json)
sandhost_place(sandhost_microvm ${SANDHOST_PLUGIN_DIR})
