cmake_minimum_required(VERSION 3.16)
project(examples C CXX)

find_package(pumice 0.1 REQUIRED)

set(CMAKE_C_STANDARD 99)
set(CMAKE_CXX_STANDARD 17)

foreach(language c cpp)
  add_executable(classify_${language}_shared classify.${language})
  target_link_libraries(classify_${language}_shared pumice::pumice)

  add_executable(classify_${language}_static classify.${language})
  target_link_libraries(classify_${language}_static pumice::pumice_static)
endforeach()

add_executable(detect detect/main.cpp)
target_link_libraries(detect pumice::pumice)
