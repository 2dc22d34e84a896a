sandhost_add_plugin(openshell codec.cpp discovery.cpp gateway.cpp grpc.cpp guest_stream.cpp plugin.cpp
                    policy_message.cpp sandbox_spec.cpp token.cpp)
target_link_libraries(sandhost_openshell PRIVATE sandhost_common_net ${NGHTTP2_LIBRARY})
sandhost_embed(sandhost_openshell options_schema.hpp kOptionsSchema=options.schema.json)
sandhost_embed(sandhost_openshell messages.hpp kCommonMessages=messages/common.json
               kOldMessages=messages/0.0.json kNewMessages=messages/0.1.json)
sandhost_place(sandhost_openshell ${SANDHOST_PLUGIN_DIR})
