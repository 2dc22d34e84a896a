add_library(sandhost_tls_setup STATIC client.cpp openssl.cpp)
target_include_directories(sandhost_tls_setup PUBLIC ..)
target_link_libraries(sandhost_tls_setup PUBLIC OpenSSL::SSL)
sandhost_sanitize(sandhost_tls_setup)
