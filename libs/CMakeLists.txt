# Libraries that several parts of the product share. Each is included as "NAME/header.hpp".
add_subdirectory(posix)
add_subdirectory(landlock)
add_subdirectory(seccomp)
add_subdirectory(text)
if(NOT SANDHOST_ONLY_GUEST)
  add_subdirectory(tls)
  add_subdirectory(url)
endif()
