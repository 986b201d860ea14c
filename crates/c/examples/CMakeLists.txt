# Builds the examples against an installed sparsefold: cmake -S . -B build -DCMAKE_PREFIX_PATH=PREFIX

cmake_minimum_required(VERSION 3.17)
project(sparsefold_examples C CXX)

find_package(sparsefold 0.1 REQUIRED)
find_package(Threads REQUIRED)
find_package(CUDAToolkit QUIET)

add_executable(label label.c)
target_link_libraries(label sparsefold::sparsefold)

add_executable(label_static label.c)
target_link_libraries(label_static sparsefold::static)

add_executable(threads threads.cpp)
target_link_libraries(threads sparsefold::sparsefold Threads::Threads)

if(CUDAToolkit_FOUND)
  add_executable(graph graph.cpp)
  target_link_libraries(graph sparsefold::sparsefold CUDA::cudart)
endif()
