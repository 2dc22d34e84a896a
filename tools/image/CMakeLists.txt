# Packs `sandhost image` into one zip file that Python can run, which is installed beside the guest.
set(parts __init__ architectures build cache command_line debian files foreign kernel layers messages
    oci programs)
list(TRANSFORM parts REPLACE ".+" "${CMAKE_CURRENT_SOURCE_DIR}/\\0.py")
set(program ${PROJECT_BINARY_DIR}/${SANDHOST_PRIVATE_DIR}/sandhost-image.pyz)
set(staged ${CMAKE_CURRENT_BINARY_DIR}/staged)
add_custom_command(OUTPUT ${program} DEPENDS ${parts}
  COMMAND ${CMAKE_COMMAND} -E rm -rf ${staged}
  COMMAND ${CMAKE_COMMAND} -E make_directory ${staged}/image
  COMMAND ${CMAKE_COMMAND} -E copy ${parts} ${staged}/image
  COMMAND ${Python_EXECUTABLE} -m zipapp ${staged} -m image.command_line:main -o ${program})
add_custom_target(sandhost_image ALL DEPENDS ${program})
install(FILES ${program} DESTINATION ${SANDHOST_PRIVATE_DIR})
