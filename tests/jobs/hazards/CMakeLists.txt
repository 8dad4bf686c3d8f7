# The hosts of tests/safety. A *_plugin is a shared library. Each links only what it uses.
file(GLOB sources CONFIGURE_DEPENDS *.c *.cpp)
foreach(source ${sources})
  get_filename_component(name ${source} NAME_WE)
  set(target hazard_${name})
  if(name MATCHES "_plugin$")
    add_library(${target} SHARED ${source})
  else()
    add_executable(${target} ${source})
  endif()
  set_target_properties(${target} PROPERTIES PREFIX "" OUTPUT_NAME ${name})
  target_include_directories(${target} PRIVATE ${PROJECT_SOURCE_DIR}/preload/include)
  target_compile_definitions(${target} PRIVATE _GNU_SOURCE)
  target_compile_options(${target} PRIVATE -g -O0)
  target_link_options(${target} PRIVATE LINKER:--as-needed)
  target_link_libraries(${target} PRIVATE sim_runtime sim_driver pthread ${CMAKE_DL_LIBS})
endforeach()

target_link_libraries(hazard_early_and_late PRIVATE hazard_early_and_late_plugin)
target_link_libraries(hazard_fork_handlers PRIVATE hazard_fork_handlers_plugin)
target_link_libraries(hazard_first_call_in_fork_handler PRIVATE hazard_first_call_in_fork_handler_plugin)

# Two libraries of one layout, so that each has the other's return addresses.
add_library(hazard_second_twin SHARED twin_plugin.c)
set_target_properties(hazard_second_twin PROPERTIES PREFIX "" OUTPUT_NAME other_twin_plugin)
target_compile_definitions(hazard_second_twin PRIVATE _GNU_SOURCE TWIN=twin_b)
target_compile_definitions(hazard_twin_plugin PRIVATE TWIN=twin_a)
target_compile_options(hazard_second_twin PRIVATE -g -O0)
target_link_libraries(hazard_second_twin PRIVATE sim_runtime)

# A plugin's own copy of a library that the recorder uses too.
add_library(hazard_zstd SHARED own_zstd/zstd.c)
set_target_properties(hazard_zstd PROPERTIES OUTPUT_NAME zstd SOVERSION 1
                                             LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/own_zstd)
target_link_libraries(hazard_zstd_plugin PRIVATE hazard_zstd)
