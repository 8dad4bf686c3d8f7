# Every build knows the sources, for the lint. Only one with sanitizers makes programs of them.
foreach(name trace python_lines settings)
  if(GPUMEMTRACE_SANITIZE STREQUAL "address")
    add_executable(fuzz_${name} ${name}.cpp)
    target_compile_options(fuzz_${name} PRIVATE -fsanitize=fuzzer-no-link)
    target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer)
  else()
    add_library(fuzz_${name} OBJECT EXCLUDE_FROM_ALL ${name}.cpp)
  endif()
  target_link_libraries(fuzz_${name} PRIVATE format)
endforeach()
target_link_libraries(fuzz_trace PRIVATE converter)
# A copy of its own, with coverage.
target_sources(fuzz_python_lines PRIVATE ${PROJECT_SOURCE_DIR}/converter/symbols/python_lines.cpp)

add_executable(fuzz_seeds EXCLUDE_FROM_ALL seeds.cpp)
target_link_libraries(fuzz_seeds PRIVATE format)
