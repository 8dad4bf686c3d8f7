add_executable(format_test live_state_test.cpp settings_test.cpp)
compile_by_folder(format_test)
target_compile_options(format_test PRIVATE -O0)
target_link_libraries(format_test PRIVATE format GTest::gtest_main)
add_test(NAME format_test COMMAND format_test)

add_subdirectory(converter)
