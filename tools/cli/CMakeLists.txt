# The `sandhost` program. commands/ has the subcommands, and mcp/ has the MCP server.
sandhost_sources(sources . commands mcp)
add_executable(sandhost_cli ${sources})
target_include_directories(sandhost_cli PRIVATE . ${PROJECT_SOURCE_DIR}/server)
target_link_libraries(sandhost_cli PRIVATE sandhost::sandhost sandhost_posix sandhost_text
                      sandhost_tree CLI11::CLI11 nlohmann_json::nlohmann_json ${CMAKE_DL_LIBS})
set_target_properties(sandhost_cli PROPERTIES OUTPUT_NAME sandhost INSTALL_RPATH $ORIGIN/../lib
                      BUILD_WITH_INSTALL_RPATH ON UNITY_BUILD_BATCH_SIZE 0)
sandhost_embed(sandhost_cli mcp_tools.hpp kTools=mcp/tools.json)
sandhost_embed(sandhost_cli completion_script.hpp kCompletionScript=completion.bash)
set(project ${PROJECT_SOURCE_DIR}/plugin-api/project)
set(example ${PROJECT_SOURCE_DIR}/plugin-api/example/bubblewrap)
sandhost_embed(sandhost_cli plugin_project.hpp kCPlugin=${example}.c kCppPlugin=${example}.cpp
  kPluginBuild=${project}/CMakeLists.txt.in kPluginReadme=${project}/README.md.in
  kPluginConfig=${project}/sandhost.yaml.in)
sandhost_sanitize(sandhost_cli)
sandhost_keep_small(sandhost_cli)
sandhost_place(sandhost_cli bin)

# The MCP server runs the Python package's renderer, which is packed into one zip file.
set(rendering ${PROJECT_SOURCE_DIR}/python/sandhost/rendering)
file(GLOB renderer_parts ${rendering}/*.py)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${rendering})
set(renderer ${PROJECT_BINARY_DIR}/${SANDHOST_PRIVATE_DIR}/sandhost-render.pyz)
set(staged ${CMAKE_CURRENT_BINARY_DIR}/staged)
add_custom_command(OUTPUT ${renderer} DEPENDS ${renderer_parts} mcp/renderer_main.py
  COMMAND ${CMAKE_COMMAND} -E rm -rf ${staged}
  COMMAND ${CMAKE_COMMAND} -E make_directory ${staged}/rendering ${PROJECT_BINARY_DIR}/${SANDHOST_PRIVATE_DIR}
  COMMAND ${CMAKE_COMMAND} -E copy ${renderer_parts} ${staged}/rendering
  COMMAND ${CMAKE_COMMAND} -E copy ${CMAKE_CURRENT_SOURCE_DIR}/mcp/renderer_main.py ${staged}/__main__.py
  COMMAND ${Python_EXECUTABLE} -m zipapp ${staged} -o ${renderer})
add_custom_target(sandhost_renderer DEPENDS ${renderer})
add_dependencies(sandhost_cli sandhost_renderer)
install(FILES ${renderer} DESTINATION ${SANDHOST_PRIVATE_DIR})

install(FILES completion.bash DESTINATION share/bash-completion/completions RENAME sandhost)
