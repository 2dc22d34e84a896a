# find_package(sandhost) and pkg-config. Neither file holds an absolute path.
include(CMakePackageConfigHelpers)
install(EXPORT sandhost NAMESPACE sandhost:: FILE sandhostConfig.cmake DESTINATION lib/cmake/sandhost)
write_basic_package_version_file(sandhostConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/sandhostConfigVersion.cmake DESTINATION lib/cmake/sandhost)

file(CONFIGURE OUTPUT sandhost.pc @ONLY CONTENT [[
prefix=${pcfiledir}/../..
libdir=${prefix}/lib
includedir=${prefix}/include

Name: sandhost
Description: @PROJECT_DESCRIPTION@
Version: @PROJECT_VERSION@
Cflags: -I${includedir}
Libs: -L${libdir} -Wl,-rpath,${libdir} -lsandhost
]])
install(FILES ${PROJECT_BINARY_DIR}/sandhost.pc DESTINATION lib/pkgconfig)
install(FILES config/sandhost.schema.json config/policy.schema.json LICENSE DESTINATION share/sandhost)
install(DIRECTORY config/policies DESTINATION share/sandhost)
