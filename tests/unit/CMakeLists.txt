add_executable(format_test format/block_table_test.cpp format/run_state_test.cpp format/settings_test.cpp)
compile_by_folder(format_test)
target_compile_options(format_test PRIVATE -O0)
target_link_libraries(format_test PRIVATE format GTest::gtest_main)
add_test(NAME format_test COMMAND format_test)

add_executable(trace_test format/damage_test.cpp format/forgery_test.cpp format/ring_property_test.cpp
  format/event_codec_test.cpp format/reader_test.cpp)
compile_by_folder(trace_test)
target_compile_options(trace_test PRIVATE -O0)
target_link_libraries(trace_test PRIVATE format GTest::gtest_main)
# The property test stops after each of the first four. The reader's test counts what is read.
target_link_options(trace_test PRIVATE LINKER:--wrap=open,--wrap=pwrite,--wrap=rename,--wrap=unlink,--wrap=pread)
if(GPUMEMTRACE_SANITIZE)
  target_compile_definitions(trace_test PRIVATE GPUMEMTRACE_SANITIZED)
endif()
add_test(NAME trace_test COMMAND trace_test)

add_executable(preload_test preload/compactor_test.cpp preload/recorder_test.cpp preload/record_path_test.cpp
  preload/dump_backlog_test.cpp ${PROJECT_SOURCE_DIR}/preload/dumps/dump_backlog.cpp)
compile_by_folder(preload_test)
target_compile_options(preload_test PRIVATE -O0)
target_link_libraries(preload_test PRIVATE preload_core GTest::gtest_main)
add_test(NAME preload_test COMMAND preload_test)
set_tests_properties(preload_test PROPERTIES TIMEOUT 120)

add_subdirectory(converter)
