# Programs and plugins that call CUDA by each route. tests/support/cuda_books.py finds them.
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
add_executable(failed_devices failed_devices.cpp)
target_link_libraries(failed_devices format)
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
add_plugin(memory_saver memory_saver.cpp)
target_link_libraries(memory_saver sim_driver)
add_plugin(scope_plugin scope.cpp)

# A copy of the runtime as auditwheel leaves it in a wheel: another soname, and the same symbol version.
add_library(vendored_runtime SHARED $<TARGET_OBJECTS:sim_runtime_objects> ../../simulator/runtime/abi13.cpp)
sim_configure(vendored_runtime)
target_include_directories(vendored_runtime PRIVATE ../../simulator)
set_target_properties(vendored_runtime PROPERTIES OUTPUT_NAME cudart-0a1b2c3d SUFFIX .so.13
                                                  CXX_VISIBILITY_PRESET default)
target_link_options(vendored_runtime PRIVATE
                    LINKER:-Bsymbolic,--version-script=${CMAKE_CURRENT_BINARY_DIR}/../../simulator/sim_runtime.map)
add_plugin(vendoring_extension extension.cpp)
add_plugin(vendoring_small_extension extension.cpp)
add_plugin(plain_extension extension.cpp)
target_link_libraries(vendoring_extension vendored_runtime)
target_link_libraries(vendoring_small_extension vendored_runtime)
target_link_libraries(plain_extension sim_runtime)
target_compile_definitions(vendoring_small_extension PRIVATE ONLY_HOOKED_IMPORTS)
set_source_files_properties(extension.cpp PROPERTIES COMPILE_OPTIONS -O2)
foreach(extension vendoring_extension vendoring_small_extension plain_extension)
  target_link_options(${extension} PRIVATE LINKER:-z,lazy)
endforeach()
add_plugin(torch_copy torch_copy.cpp)

add_library(newer_driver SHARED newer_driver.cpp)
add_executable(with_newer_driver newer_calls.cpp)
target_link_libraries(with_newer_driver newer_driver sim_driver)

add_plugin(unruly_interposer unruly_interposer.cpp)
add_executable(busy_device busy_device.cpp)
target_link_libraries(busy_device sim_runtime)

# NVIDIA's own runtime, and a driver that tells what it was given.
add_executable(with_nvidia_static first_call.cpp)
target_link_libraries(with_nvidia_static ${CUDA_LIBRARY_DIR}/libcudart_static.a rt)
add_plugin(spy_driver spy_driver.cpp)
set_target_properties(spy_driver PROPERTIES OUTPUT_NAME libcuda.so.1 SUFFIX ""
                                            LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/spy)
target_link_options(spy_driver PRIVATE LINKER:-soname,libcuda.so.1,-Bsymbolic)

# The library's dlsym() without optimisation, under which a wrapper in C++ would lose its caller.
set(preload ${PROJECT_SOURCE_DIR}/preload)
add_plugin(unoptimised_loader ${preload}/sources/libc/dlsym.S ${preload}/sources/libc/loader.cpp
           ${preload}/platform/next_function.cpp ${preload}/platform/linkage.cpp no_cuda_hooks.cpp)
target_link_libraries(unoptimised_loader format)
target_link_options(unoptimised_loader PRIVATE LINKER:--exclude-libs,ALL)
target_compile_options(unoptimised_loader PRIVATE -O0)
