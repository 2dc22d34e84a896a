# The fuzzers need clang. tools/fuzz builds and runs them.
set(host ${PROJECT_SOURCE_DIR}/host/src)
add_executable(fuzz-frames frames.cpp ${host}/link/guest_link.cpp ${host}/job/collector.cpp
               ${host}/api/operation.cpp ${host}/runtime/loop.cpp ${host}/runtime/operation_state.cpp
               ${host}/runtime/buffer_budget.cpp ${host}/job/repeat_filter.cpp)
add_executable(fuzz-policy policy.cpp)
add_executable(fuzz-request request.cpp)
add_custom_target(fuzzers)
foreach(target fuzz-frames fuzz-policy fuzz-request)
  target_link_libraries(${target} PRIVATE sandhost_host_proxy)
  target_link_options(${target} PRIVATE -fsanitize=fuzzer)
  sandhost_sanitize(${target})
  add_dependencies(fuzzers ${target})
endforeach()
