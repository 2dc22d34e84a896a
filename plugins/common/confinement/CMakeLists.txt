# client/ runs in the host's process, helper/ in a process of its own, and confine/ there and in
# template interpreters.
add_library(sandhost_local_common STATIC confine/wire.cpp)
target_link_libraries(sandhost_local_common PUBLIC sandhost_common_os sandhost_landlock)

add_library(sandhost_local_confine STATIC confine/restrict.cpp confine/spawn.cpp)
target_link_libraries(sandhost_local_confine PUBLIC sandhost_local_common sandhost_seccomp)

# What the helper and the plugin both need, and a template does not.
add_library(sandhost_local_files STATIC helper/hiding.cpp helper/private_folder.cpp)
target_link_libraries(sandhost_local_files PUBLIC sandhost_local_common)

add_executable(sandhost-local-helper helper/fallback.cpp helper/main.cpp helper/process_budget.cpp
               helper/referee.cpp helper/root.cpp helper/task_counter.cpp helper/warden.cpp)
target_link_libraries(sandhost-local-helper PRIVATE sandhost_local_confine sandhost_local_files)
target_compile_definitions(sandhost-local-helper PRIVATE SANDHOST_VERSION="${PROJECT_VERSION}")
target_link_options(sandhost-local-helper PRIVATE -static -s)
sandhost_place(sandhost-local-helper ${SANDHOST_PLUGIN_DIR})

# With its own hidden C++ runtime, so that an interpreter's extensions can bring theirs.
add_library(sandhost-fork MODULE fork_library.cpp)
target_link_libraries(sandhost-fork PRIVATE sandhost_local_confine)
target_link_options(sandhost-fork PRIVATE -static-libstdc++ -static-libgcc -s
                    LINKER:--exclude-libs,ALL LINKER:-z,defs LINKER:-z,now)
sandhost_place(sandhost-fork ${SANDHOST_PLUGIN_DIR})

# The microvm plugin confines QEMU with this too.
add_library(sandhost_local_client STATIC client/cgroup_marks.cpp client/distributions.cpp
            client/cgroups.cpp client/gpus.cpp client/orders.cpp
            client/programs.cpp client/site.cpp client/view.cpp)
target_link_libraries(sandhost_local_client PUBLIC sandhost_local_files sandhost_common_changes)
target_compile_definitions(sandhost_local_client PRIVATE SANDHOST_VERSION="${PROJECT_VERSION}")
sandhost_sanitize(sandhost_local_client)
