# Programs for tests/test_cuda_*.py. They reach the simulator's own functions only through checks.h.
add_compile_options(-O1)
add_link_options(LINKER:--as-needed)
link_libraries(cuda_headers pthread ${CMAKE_DL_LIBS})
include_directories(${PROJECT_SOURCE_DIR}/preload/include)

function(add_plugin name)
  add_library(${name} MODULE ${ARGN})
  set_target_properties(${name} PROPERTIES PREFIX "")
endfunction()

add_executable(trace_totals trace_totals.cpp)
target_link_libraries(trace_totals format)
add_executable(plugin_host plugin_host.cpp)
add_executable(lookups lookups.cpp)

add_library(runtime_families OBJECT runtime_families.cpp)
foreach(runtime runtime runtime12 runtime_static)
  add_executable(with_${runtime} $<TARGET_OBJECTS:runtime_families>)
  add_plugin(${runtime}_plugin $<TARGET_OBJECTS:runtime_families>)
  target_link_libraries(with_${runtime} sim_${runtime})
  target_link_libraries(${runtime}_plugin sim_${runtime})
endforeach()
add_executable(with_per_thread_streams runtime_families.cpp)
target_compile_definitions(with_per_thread_streams PRIVATE CUDA_API_PER_THREAD_DEFAULT_STREAM)
target_link_libraries(with_per_thread_streams sim_runtime)

add_executable(with_driver driver_families.cpp)
target_link_libraries(with_driver sim_runtime sim_driver)
add_plugin(bypass_plugin bypass.cpp)
target_link_libraries(bypass_plugin sim_driver)

add_plugin(interposer interposer.cpp)
add_plugin(pluggable_allocator pluggable_allocator.cpp)
target_link_libraries(pluggable_allocator sim_runtime sim_driver)
add_plugin(scope_plugin scope.cpp)

# NVIDIA's own runtime, and a driver that tells what it was given.
add_executable(with_nvidia_static first_call.cpp)
target_link_libraries(with_nvidia_static ${CUDA_LIBRARY_DIR}/libcudart_static.a rt)
add_plugin(spy_driver spy_driver.cpp)
set_target_properties(spy_driver PROPERTIES OUTPUT_NAME libcuda.so.1 SUFFIX ""
                                            LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/spy)
target_link_options(spy_driver PRIVATE LINKER:-soname,libcuda.so.1,-Bsymbolic)

# The library's dlsym() without optimisation, under which a wrapper in C++ would lose its caller.
set(hooks ${PROJECT_SOURCE_DIR}/preload/hooks)
add_plugin(unoptimised_loader ${hooks}/dlsym.S ${hooks}/loader.cpp ${hooks}/next_function.cpp no_cuda_hooks.cpp
           ${PROJECT_SOURCE_DIR}/preload/stacks/modules.cpp)
target_link_libraries(unoptimised_loader format)
target_link_options(unoptimised_loader PRIVATE LINKER:--exclude-libs,ALL)
target_compile_options(unoptimised_loader PRIVATE -O0)
