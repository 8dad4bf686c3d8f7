add_executable(format_test live_state_test.cpp settings_test.cpp)
target_link_libraries(format_test PRIVATE format GTest::gtest_main)
add_test(NAME format_test COMMAND format_test)

add_subdirectory(converter)
