# The programs of scripts/gpu-check. They link the simulator only for its sonames, and carry no path to it.
function(add_gpu_program name source)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE ${ARGN} cuda_headers pthread rt ${CMAKE_DL_LIBS})
  target_link_options(${name} PRIVATE -static-libstdc++ -static-libgcc LINKER:--enable-new-dtags)
  set_target_properties(${name} PROPERTIES BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH "$ORIGIN/../cuda")
endfunction()

add_gpu_program(runtime_shared runtime_calls.cpp sim_runtime)
add_gpu_program(runtime_static runtime_calls.cpp ${CUDA_LIBRARY_DIR}/libcudart_static.a)
# NVIDIA's runtime does not start on the simulator.
add_gpu_program(runtime_static_simulated runtime_calls.cpp sim_runtime_static)
add_gpu_program(driver_questions driver_questions.cpp sim_driver)
file(GENERATE OUTPUT cuda_library_dir CONTENT "${CUDA_LIBRARY_DIR}")
