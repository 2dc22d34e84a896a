sandhost_add_plugin(gke api.cpp credentials.cpp garbage.cpp job_mode.cpp kubeconfig.cpp manifests.cpp
                    plugin.cpp pods.cpp pool_mode.cpp)
target_link_libraries(sandhost_gke PRIVATE sandhost_common_net yaml-cpp::yaml-cpp)
sandhost_embed(sandhost_gke options_schema.hpp kOptionsSchema=options.schema.json)
sandhost_place(sandhost_gke ${SANDHOST_PLUGIN_DIR})
