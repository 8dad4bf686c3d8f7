add_executable(random_trace random_trace.cpp)
target_link_libraries(random_trace PRIVATE format)
set_target_properties(random_trace PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/tests)
