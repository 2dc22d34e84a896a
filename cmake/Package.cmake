# Installs the files for find_package(sandhost) and pkg-config, the manual and the Debian package's
# settings. No installed file holds an absolute path, so the tree can be moved.
include(CMakePackageConfigHelpers)
install(EXPORT sandhost NAMESPACE sandhost:: FILE sandhostConfig.cmake DESTINATION lib/cmake/sandhost)
# The build tree gets the same file, so that a plugin can be built against a checkout.
export(EXPORT sandhost NAMESPACE sandhost:: FILE lib/cmake/sandhost/sandhostConfig.cmake)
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

# The manual is installed with every file that it links to.
set(manual share/doc/sandhost)
install(FILES README.md CHANGELOG.md LICENSE DESTINATION ${manual})
install(FILES LICENSE DESTINATION ${manual} RENAME copyright)
install(DIRECTORY config docs examples DESTINATION ${manual})
install(DIRECTORY server/proto DESTINATION ${manual}/server)
install(DIRECTORY plugin-api/example plugin-api/include DESTINATION ${manual}/plugin-api)
install(DIRECTORY plugin-api/rust/examples DESTINATION ${manual}/plugin-api/rust)
install(DIRECTORY host/include DESTINATION ${manual}/host)

# tools/package makes the Debian package from these settings.
if(SANDHOST_SERVER)
  install(FILES config/systemd/sandhost.service DESTINATION lib/systemd/system)
endif()
install(DIRECTORY config/apparmor DESTINATION share/sandhost)
file(GLOB CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA ${PROJECT_SOURCE_DIR}/cmake/debian/*)
set(CPACK_DEBIAN_PACKAGE_CONTROL_STRICT_PERMISSION ON)
set(CPACK_GENERATOR DEB)
set(CPACK_STRIP_FILES ON)
set(CPACK_PACKAGE_CONTACT "The sandhost authors")
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_DEPENDS python3)
set(CPACK_DEBIAN_PACKAGE_RECOMMENDS ca-certificates)
set(CPACK_DEBIAN_PACKAGE_SUGGESTS "bash-completion, bubblewrap, cmake, nodejs, qemu-system")
set(CPACK_DEBIAN_PACKAGE_SECTION devel)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_PACKAGE_DESCRIPTION "Sandboxes from Linux namespaces, Docker, Kubernetes, microVMs or OpenShell,
with the same results and the same policy on each.")
include(CPack)
