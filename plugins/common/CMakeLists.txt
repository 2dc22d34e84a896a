# Without sanitizers, because static programs link it too.
add_library(sandhost_common_os STATIC os.cpp child_process.cpp)
target_include_directories(sandhost_common_os PUBLIC ..)
target_link_libraries(sandhost_common_os PUBLIC sandhost_posix_linux)

add_library(sandhost_common_changes STATIC change_watcher.cpp)
target_link_libraries(sandhost_common_changes PUBLIC sandhost_common_os)
sandhost_sanitize(sandhost_common_changes)

add_library(sandhost_common STATIC archive.cpp container.cpp timestamp.cpp ownership.cpp deadline.cpp
            run_program.cpp)
target_link_libraries(sandhost_common PUBLIC sandhost_common_os sandhost_digest nlohmann_json::nlohmann_json
                      PRIVATE LibArchive::LibArchive)
sandhost_sanitize(sandhost_common)
# So that only a plugin that uses libarchive loads it.
set_source_files_properties(archive.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

add_subdirectory(net)
