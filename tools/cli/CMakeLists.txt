add_executable(sandhost_cli batch.cpp commands.cpp console.cpp doctor.cpp files.cpp handover.cpp
  line_reader.cpp main.cpp policy.cpp relay.cpp run.cpp shell.cpp completion/completion.cpp
  mcp/server.cpp mcp/tools.cpp plugin/list.cpp plugin/new.cpp)
target_include_directories(sandhost_cli PRIVATE .)
target_link_libraries(sandhost_cli PRIVATE sandhost::sandhost sandhost::plugin CLI11::CLI11
                      nlohmann_json::nlohmann_json)
set_target_properties(sandhost_cli PROPERTIES OUTPUT_NAME sandhost INSTALL_RPATH $ORIGIN/../lib
                      UNITY_BUILD_BATCH_SIZE 12)
sandhost_embed(sandhost_cli mcp_tools.hpp kTools=mcp/tools.json)
sandhost_embed(sandhost_cli completion_script.hpp kCompletionScript=completion/sandhost.bash)
set(project ${PROJECT_SOURCE_DIR}/plugin-api/project)
set(example ${PROJECT_SOURCE_DIR}/plugin-api/example/bubblewrap)
sandhost_embed(sandhost_cli plugin_project.hpp kCPlugin=${example}.c kCppPlugin=${example}.cpp
  kPluginBuild=${project}/CMakeLists.txt.in kPluginReadme=${project}/README.md.in
  kPluginConfig=${project}/sandhost.yaml.in)
sandhost_sanitize(sandhost_cli)
sandhost_keep_small(sandhost_cli)
sandhost_place(sandhost_cli bin)
install(FILES completion/sandhost.bash DESTINATION share/bash-completion/completions RENAME sandhost)
