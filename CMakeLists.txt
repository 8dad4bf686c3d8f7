cmake_minimum_required(VERSION 3.22)
project(gpumemtrace VERSION 0.2.0 LANGUAGES C CXX ASM)

option(GPUMEMTRACE_TESTS "Build the simulator and the tests" OFF)
option(GPUMEMTRACE_PORTABLE "Carry every library but glibc along, for scripts/package" OFF)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
add_compile_options(-Wall -Wextra -Wno-missing-field-initializers -ffunction-sections -fdata-sections)
add_compile_definitions(GPUMEMTRACE_VERSION="${PROJECT_VERSION}")

# For scripts/sanitize. Each finding is fatal.
set(GPUMEMTRACE_SANITIZE "" CACHE STRING "address (with UBSan and the fuzzers; needs Clang) or thread")
if(GPUMEMTRACE_SANITIZE)
  set(CMAKE_CXX_FLAGS_RELEASE "-O0 -g1")  # optimising would take longer than the quick checks run
  add_compile_options(-fsanitize=${GPUMEMTRACE_SANITIZE})
  add_link_options(-fsanitize=${GPUMEMTRACE_SANITIZE})
endif()
if(GPUMEMTRACE_SANITIZE STREQUAL "address")
  add_compile_options(-fsanitize=undefined -fno-sanitize-recover=all -D_GLIBCXX_ASSERTIONS)
  add_link_options(-fsanitize=undefined)
endif()

include(scripts/cmake/dependencies.cmake)

# Parsing the same headers takes most of the time of compiling and linting, so each folder is one unit.
function(compile_by_folder target)
  set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
  get_target_property(sources ${target} SOURCES)
  list(FILTER sources INCLUDE REGEX "\\.cpp$")
  foreach(source ${sources})
    cmake_path(ABSOLUTE_PATH source OUTPUT_VARIABLE path)
    cmake_path(GET path PARENT_PATH folder)
    cmake_path(GET folder FILENAME name)
    set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${name})
  endforeach()
endfunction()

file(GLOB_RECURSE product_sources CONFIGURE_DEPENDS format/*.h format/*.cpp preload/*.h preload/*.cpp
     converter/*.h converter/*.cpp)
add_custom_command(OUTPUT layers.checked DEPENDS ${product_sources} scripts/cmake/layers.cmake
  COMMAND ${CMAKE_COMMAND} -P scripts/cmake/layers.cmake
  COMMAND ${CMAKE_COMMAND} -E touch ${CMAKE_CURRENT_BINARY_DIR}/layers.checked
  WORKING_DIRECTORY ${PROJECT_SOURCE_DIR} COMMENT "Checking the layers")
add_custom_target(layers DEPENDS layers.checked)

add_subdirectory(format)
add_subdirectory(preload)
add_subdirectory(converter)
add_dependencies(gpumemtrace layers)
add_dependencies(gpumemtrace_cli layers)
include(scripts/cmake/install.cmake)
if(GPUMEMTRACE_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
