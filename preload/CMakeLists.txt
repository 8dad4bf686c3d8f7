# The distributions' libunwind.so would take over the host's exception handling, and their libunwind.a cannot
# go into a shared library. So a private one is built from source.
set(LIBUNWIND_PREFIX "${GPUMEMTRACE_DOWNLOADS}/libunwind" CACHE PATH "A static PIC libunwind")
if(NOT EXISTS ${LIBUNWIND_PREFIX}/lib/libunwind.a)
  execute_process(COMMAND ${PROJECT_SOURCE_DIR}/scripts/build-libunwind ${LIBUNWIND_PREFIX} COMMAND_ERROR_IS_FATAL ANY)
endif()
find_package(Threads REQUIRED)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp *.S)
add_library(gpumemtrace SHARED ${sources})
compile_by_folder(gpumemtrace)
find_path(CUPTI_INCLUDE_DIR cupti_activity.h REQUIRED
  HINTS ${CUDA_INCLUDE_DIR} ${CUDA_INCLUDE_DIR}/../extras/CUPTI/include)
target_include_directories(gpumemtrace SYSTEM PRIVATE ${LIBUNWIND_PREFIX}/include ${CUPTI_INCLUDE_DIR})
target_link_libraries(gpumemtrace PRIVATE format cuda_headers ${LIBUNWIND_PREFIX}/lib/libunwind.a Threads::Threads ${CMAKE_DL_LIBS})
target_compile_options(gpumemtrace PRIVATE -ftls-model=initial-exec)
target_link_options(gpumemtrace PRIVATE -static-libstdc++ -static-libgcc
  LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map,--exclude-libs,ALL,--gc-sections
  LINKER:--wrap=pipe2,--no-undefined,--as-needed,-z,nodelete,-z,now)
set_target_properties(gpumemtrace PROPERTIES
  CXX_VISIBILITY_PRESET hidden
  LIBRARY_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/lib
  LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)

file(GLOB embedded_python CONFIGURE_DEPENDS python/*.py)
set_source_files_properties(triggers/python_startup.cpp PROPERTIES
  COMPILE_OPTIONS -Wa,-I${CMAKE_CURRENT_SOURCE_DIR}/python OBJECT_DEPENDS "${embedded_python}")
