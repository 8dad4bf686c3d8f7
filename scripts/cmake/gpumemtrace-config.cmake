# gpumemtrace::api      Link this for gpumemtrace.h. The program will not depend on the library.
# gpumemtrace::preload  The library, as in LD_PRELOAD=$<TARGET_FILE:gpumemtrace::preload>
# gpumemtrace::command  The command, as in add_test(NAME leaks COMMAND gpumemtrace::command leaks out)
include("${CMAKE_CURRENT_LIST_DIR}/gpumemtrace-targets.cmake")
