# The library's layers, from the lowest up. Each is a folder of src/, and includes only from itself
# and the layers before it. Unit tests and fuzzers link a layer as sandhost_host_NAME.
set(layers base document description policy config runtime admission link proxy plugin sandbox job
           transport backend store session dispatch folder api)

add_library(sandhost_host_settings INTERFACE)
target_include_directories(sandhost_host_settings INTERFACE src include)
target_compile_definitions(sandhost_host_settings INTERFACE BOOST_DLL_USE_STD_FS
  SANDHOST_VERSION="${PROJECT_VERSION}" SANDHOST_DEFAULT_BACKEND="${SANDHOST_DEFAULT_BACKEND}")
target_link_libraries(sandhost_host_settings INTERFACE sandhost::plugin sandhost_protocol
  sandhost_posix sandhost_text sandhost_ip_address sandhost_tree
  Boost::headers nlohmann_json::nlohmann_json spdlog::spdlog yaml-cpp::yaml-cpp
  Threads::Threads ${CMAKE_DL_LIBS})

set(below sandhost_host_settings)
foreach(layer IN LISTS layers)
  sandhost_sources(sources src/${layer})
  add_library(sandhost_host_${layer} STATIC ${sources})
  target_link_libraries(sandhost_host_${layer} PUBLIC ${below})
  sandhost_sanitize(sandhost_host_${layer})
  list(APPEND objects $<TARGET_OBJECTS:sandhost_host_${layer}>)
  set(below sandhost_host_${layer})
endforeach()

sandhost_embed(sandhost_host_policy policy_schema.hpp
               kPolicySchema=${PROJECT_SOURCE_DIR}/config/policy.schema.json)
sandhost_embed(sandhost_host_config config_schema.hpp
               kConfigSchema=${PROJECT_SOURCE_DIR}/config/sandhost.schema.json)
sandhost_embed(sandhost_host_plugin node_proxy.hpp kNodeProxy=src/proxy/node_proxy.js)
# The guest has Python's driver, and the host sends it the others.
set(drivers ${PROJECT_SOURCE_DIR}/guest/drivers)
file(GLOB driver_files ${drivers}/*.py ${drivers}/bash/* ${drivers}/node/* ${drivers}/r/*
     ${drivers}/tools/*)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${drivers}/bash ${drivers}/node ${drivers}/r)
set(header ${CMAKE_CURRENT_BINARY_DIR}/generated/script_drivers.hpp)
add_custom_command(OUTPUT ${header} DEPENDS ${driver_files} VERBATIM
  COMMAND ${Python_EXECUTABLE} -B ${drivers}/embed_scripts.py ${header})
target_sources(sandhost_host_config PRIVATE ${header})
# abidiff reads the C API's types from the debug information.
set_source_files_properties(src/api/c_api.cpp src/api/c_folder.cpp PROPERTIES COMPILE_OPTIONS -g2)

add_library(sandhost SHARED ${objects})
add_library(sandhost::sandhost ALIAS sandhost)
target_compile_features(sandhost PUBLIC cxx_std_20)
target_include_directories(sandhost
  PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:include>)
target_link_libraries(sandhost PRIVATE sandhost_host_settings)
target_link_options(sandhost PRIVATE LINKER:-z,defs LINKER:-Bsymbolic-functions
                    LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
if(NOT SKBUILD) # A wheel cannot hold the symlink that a version needs.
  set_target_properties(sandhost PROPERTIES SOVERSION 1)
endif()
sandhost_link_sanitizers(sandhost)
sandhost_place(sandhost lib EXPORT sandhost)

# OpenSSL is linked into a module, which the proxy loads only for a policy with network rules.
sandhost_sources(sources src/proxy/tls)
add_library(sandhost-tls MODULE ${sources})
target_include_directories(sandhost-tls PRIVATE src)
target_link_libraries(sandhost-tls PRIVATE sandhost_tls_setup sandhost_posix)
sandhost_sanitize(sandhost-tls)
sandhost_place(sandhost-tls ${SANDHOST_PRIVATE_DIR})

add_dependencies(sandhost sandhost-guest sandhost-tls)
install(DIRECTORY include/ DESTINATION include)
