# The examples build against an installed sandhost:
#   cmake -S examples -B out -DCMAKE_PREFIX_PATH=PREFIX
cmake_minimum_required(VERSION 3.25)
project(examples C CXX)
find_package(sandhost REQUIRED)

add_executable(hello-c hello.c)
target_link_libraries(hello-c sandhost::sandhost)
add_executable(hello-cpp hello.cpp)
target_link_libraries(hello-cpp sandhost::sandhost)

find_package(Boost 1.81 REQUIRED CONFIG)
add_executable(coroutine coroutine.cpp)
target_link_libraries(coroutine sandhost::sandhost Boost::headers)
