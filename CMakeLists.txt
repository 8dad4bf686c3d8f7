cmake_minimum_required(VERSION 3.22)
project(gpumemtrace VERSION 0.1.0 LANGUAGES C CXX ASM)

option(GPUMEMTRACE_TESTS "Build the simulator and the tests" OFF)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
add_compile_options(-Wall -Wextra -Wno-missing-field-initializers -ffunction-sections -fdata-sections)
add_compile_definitions(GPUMEMTRACE_VERSION="${PROJECT_VERSION}")

# Where scripts/setup keeps what it downloads.
set(cache_home "$ENV{HOME}/.cache")
if(DEFINED ENV{XDG_CACHE_HOME})
  set(cache_home "$ENV{XDG_CACHE_HOME}")
endif()
set(GPUMEMTRACE_DOWNLOADS "${cache_home}/gpumemtrace" CACHE PATH "Downloaded dependencies")

# Only the types come from CUDA: a toolkit will do, or NVIDIA's PyPI packages.
file(GLOB pypi_cuda "${GPUMEMTRACE_DOWNLOADS}/venv/lib/python*/site-packages/nvidia/cu13")
find_path(CUDA_INCLUDE_DIR cuda_runtime_api.h REQUIRED
  HINTS ${pypi_cuda} ENV CUDA_HOME /usr/local/cuda PATH_SUFFIXES include)
add_library(cuda_headers INTERFACE)
target_include_directories(cuda_headers SYSTEM INTERFACE ${CUDA_INCLUDE_DIR})

foreach(part format preload converter)
  if(EXISTS ${PROJECT_SOURCE_DIR}/${part}/CMakeLists.txt)
  add_subdirectory(${part})
  endif()
endforeach()
if(GPUMEMTRACE_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
