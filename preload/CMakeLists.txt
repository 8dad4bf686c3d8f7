# These layers have no hook and need no session, so unit tests can link them.
file(GLOB core_sources CONFIGURE_DEPENDS platform/*.cpp stacks/*.cpp core/*.cpp)
add_library(preload_core STATIC ${core_sources})
compile_by_folder(preload_core)
target_link_libraries(preload_core PUBLIC format libunwind Threads::Threads ${CMAKE_DL_LIBS})
# Vectors would read a digest's two words as one just after they were stored, which stalls the processor.
target_compile_options(preload_core PUBLIC -ftls-model=initial-exec -fno-tree-slp-vectorize)
set_target_properties(preload_core PROPERTIES CXX_VISIBILITY_PRESET hidden)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp *.S)
list(REMOVE_ITEM sources ${core_sources})
add_library(gpumemtrace SHARED ${sources})
compile_by_folder(gpumemtrace)
target_link_libraries(gpumemtrace PRIVATE preload_core cuda_headers)
target_link_options(gpumemtrace PRIVATE -static-libstdc++ -static-libgcc
  LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map,--exclude-libs,ALL,--gc-sections
  LINKER:--wrap=pipe2,--no-undefined,--as-needed,-z,nodelete,-z,now)
set_target_properties(gpumemtrace PROPERTIES
  CXX_VISIBILITY_PRESET hidden
  LIBRARY_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/lib
  LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)

file(GLOB_RECURSE embedded_python CONFIGURE_DEPENDS python/*.py)
set_source_files_properties(sources/python/embedded.cpp PROPERTIES
  COMPILE_OPTIONS -Wa,-I${CMAKE_CURRENT_SOURCE_DIR}/python OBJECT_DEPENDS "${embedded_python}")
