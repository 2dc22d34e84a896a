# Confines a program with Linux namespaces, cgroups, Landlock and seccomp. The local plugin confines
# the guest with this library, and the microvm plugin confines QEMU.
#
#   client/    runs in the host's process. Start reading at client/sandbox_launcher.hpp.
#   protocol/  holds the messages between the client and a fork server.
#   helper/    is sandhost-local-helper, which builds the root and then runs a fork server.
#   spawn/     is the fork server that makes sandboxes from namespaces, in the helper or a template.
#   fallback/  is the helper's fork server for a machine that denies namespaces.
#   cleanup/   marks and removes the folders and cgroups that could outlive a killed host.
#
# Only client/ is built with sanitizers, because the static helper links the rest.
foreach(part protocol cleanup spawn)
  sandhost_sources(sources ${part})
  add_library(sandhost_confinement_${part} STATIC ${sources})
  target_include_directories(sandhost_confinement_${part} PUBLIC ${PROJECT_SOURCE_DIR}/plugins)
  target_link_libraries(sandhost_confinement_${part} PUBLIC sandhost_posix)
endforeach()
target_link_libraries(sandhost_confinement_spawn PUBLIC sandhost_confinement_protocol
                      sandhost_landlock sandhost_seccomp)

sandhost_sources(sources helper fallback)
add_executable(sandhost-local-helper ${sources})
target_link_libraries(sandhost-local-helper PRIVATE sandhost_confinement_cleanup
                      sandhost_confinement_spawn)
target_compile_definitions(sandhost-local-helper PRIVATE SANDHOST_VERSION="${PROJECT_VERSION}")
target_link_options(sandhost-local-helper PRIVATE -static -s)
sandhost_place(sandhost-local-helper ${SANDHOST_PLUGIN_DIR})

sandhost_sources(sources client)
add_library(sandhost_confinement STATIC ${sources})
target_link_libraries(sandhost_confinement PUBLIC sandhost_confinement_cleanup
                      sandhost_confinement_protocol sandhost_common_process sandhost_landlock
                      sandhost_text)
target_compile_definitions(sandhost_confinement PRIVATE SANDHOST_VERSION="${PROJECT_VERSION}")
sandhost_sanitize(sandhost_confinement)
sandhost_keep_small(sandhost_confinement sandhost_confinement_cleanup)
