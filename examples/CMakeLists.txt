# The examples build against an installed sandhost:
#   cmake -S examples -B out -DCMAKE_PREFIX_PATH=PREFIX
cmake_minimum_required(VERSION 3.25)
project(examples C CXX)
find_package(sandhost REQUIRED)

add_executable(hello-c hello.c)
target_link_libraries(hello-c sandhost::sandhost)
add_executable(hello-cpp hello.cpp)
target_link_libraries(hello-cpp sandhost::sandhost)
add_executable(tool tool.cpp)
target_link_libraries(tool sandhost::sandhost)

find_package(Boost 1.81 REQUIRED CONFIG OPTIONAL_COMPONENTS url)
add_executable(coroutine coroutine.cpp)
target_link_libraries(coroutine sandhost::sandhost Boost::headers)

if(TARGET Boost::url)
  add_executable(agent-server agent_server.cpp)
  target_link_libraries(agent-server sandhost::sandhost Boost::url)
else()
  message(WARNING "agent-server is left out: it needs Boost.URL, from libboost-url1.81-dev")
endif()
