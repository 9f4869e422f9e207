cmake_minimum_required(VERSION 3.16)
project(user C)
find_package(weir 0.1 REQUIRED)

foreach(target weir static aoti)
  add_executable(with_${target} main.c)
  target_link_libraries(with_${target} PRIVATE weir::${target})
endforeach()
