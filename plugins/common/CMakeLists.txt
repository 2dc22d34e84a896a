# These are separate libraries so that the local plugin, which uses only the first two, loads neither
# OpenSSL nor libarchive.
add_library(sandhost_common_process STATIC child_process.cpp)
target_include_directories(sandhost_common_process PUBLIC ..)
target_link_libraries(sandhost_common_process PUBLIC sandhost_posix)
sandhost_sanitize(sandhost_common_process)

add_library(sandhost_common_changes STATIC change_watcher.cpp)
target_include_directories(sandhost_common_changes PUBLIC ..)
target_link_libraries(sandhost_common_changes PUBLIC sandhost_posix)
sandhost_sanitize(sandhost_common_changes)

add_library(sandhost_common STATIC archive.cpp container.cpp guests.cpp timestamp.cpp ownership.cpp
            deadline.cpp run_program.cpp)
target_link_libraries(sandhost_common PUBLIC sandhost_common_process sandhost_digest
                      nlohmann_json::nlohmann_json PRIVATE LibArchive::LibArchive)
sandhost_sanitize(sandhost_common)
# archive.cpp is compiled alone, so that only a plugin that uses libarchive loads it.
set_source_files_properties(archive.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

add_subdirectory(net)
