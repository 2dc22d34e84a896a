sandhost_sources(sources .)
sandhost_add_plugin(openshell ${sources})
target_link_libraries(sandhost_openshell PRIVATE sandhost_common_net ${NGHTTP2_LIBRARY})
sandhost_embed(sandhost_openshell options_schema.hpp kOptionsSchema=options.schema.json)
sandhost_embed(sandhost_openshell messages.hpp kCommonMessages=messages/common.json
               kOldMessages=messages/0.0.json kNewMessages=messages/0.1.json)
sandhost_place(sandhost_openshell ${SANDHOST_PLUGIN_DIR})
