add_executable(sandhost-time-calls time_calls.cpp)
target_link_libraries(sandhost-time-calls PRIVATE sandhost::sandhost)
sandhost_link_sanitizers(sandhost-time-calls)
set_target_properties(sandhost-time-calls PROPERTIES
                      RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
