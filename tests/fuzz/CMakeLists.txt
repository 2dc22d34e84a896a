# The fuzzers need clang. tools/fuzz builds and runs them.
set(host ${PROJECT_SOURCE_DIR}/host/src)
# Two files are taken from the `job` layer, since linking it would build every layer below it.
add_executable(fuzz-frames frames.cpp ${host}/job/collector.cpp ${host}/job/repeat_filter.cpp)
add_executable(fuzz-policy policy.cpp)
add_executable(fuzz-request request.cpp)
add_custom_target(fuzzers)
foreach(target fuzz-frames fuzz-policy fuzz-request)
  target_link_libraries(${target} PRIVATE sandhost_host_proxy)
  target_link_options(${target} PRIVATE -fsanitize=fuzzer)
  sandhost_sanitize(${target})
  add_dependencies(fuzzers ${target})
endforeach()
