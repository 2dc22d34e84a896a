# The fuzzers need clang. tools/fuzz builds and runs them.
set(host ${PROJECT_SOURCE_DIR}/host/src)
# Files are taken from the upper layers, since linking one would build every layer below it.
add_executable(fuzz-frames frames.cpp ${host}/job/collector.cpp ${host}/job/repeat_filter.cpp)
file(GLOB folder ${host}/folder/*.cpp)
add_executable(fuzz-changes changes.cpp ${folder})
add_executable(fuzz-config config.cpp)
target_compile_definitions(fuzz-config PRIVATE
                           SANDHOST_SAMPLE_POLICY="${PROJECT_SOURCE_DIR}/config/policies/pypi.yaml")
add_executable(fuzz-imports imports.cpp)
add_executable(fuzz-policy policy.cpp)
add_executable(fuzz-replies replies.cpp)
add_executable(fuzz-request request.cpp)
add_executable(fuzz-saves saves.cpp ${host}/store/draft_save.cpp ${host}/store/layers.cpp
               ${host}/store/manifest.cpp ${host}/store/store_files.cpp)
add_executable(fuzz-tool-calls tool_calls.cpp ${host}/job/tool_arguments.cpp
               ${host}/job/tool_messages.cpp)
add_custom_target(fuzzers)
foreach(target fuzz-changes fuzz-config fuzz-frames fuzz-imports fuzz-policy fuzz-replies
               fuzz-request fuzz-saves fuzz-tool-calls)
  target_link_libraries(${target} PRIVATE sandhost_host_proxy)
  target_link_options(${target} PRIVATE -fsanitize=fuzzer)
  sandhost_sanitize(${target})
  add_dependencies(fuzzers ${target})
endforeach()
