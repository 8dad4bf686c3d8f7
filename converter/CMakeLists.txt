find_package(CLI11 REQUIRED)
find_package(fmt REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(yaml-cpp REQUIRED)
find_package(Threads REQUIRED)
find_library(LIBDW dw REQUIRED)

add_library(converter STATIC
  commands/convert.cpp
  commands/dump.cpp
  commands/dump_finisher.cpp
  commands/each_trace.cpp
  commands/finish.cpp
  commands/info.cpp
  commands/job.cpp
  commands/nemo_config.cpp
  commands/pickles.cpp
  commands/run.cpp
  commands/trace_options.cpp
  export/annotations.cpp
  export/cuda_layer.cpp
  export/description.cpp
  export/heap.cpp
  export/json_text.cpp
  export/output_file.cpp
  export/pickle_writer.cpp
  export/snapshot.cpp
  export/snapshot_writer.cpp
  export/state_bridge.cpp
  symbols/native_module.cpp
  symbols/python_lines.cpp
  symbols/symbolizer.cpp
  traces/catalog.cpp
  traces/peaks.cpp
  traces/regions.cpp
  traces/saved_dumps.cpp
  traces/source.cpp
  traces/steps.cpp
  traces/stranded_staging.cpp
  traces/window.cpp)
target_link_libraries(converter
  PUBLIC format fmt::fmt nlohmann_json::nlohmann_json
  PRIVATE yaml-cpp ${LIBDW} Threads::Threads)

add_executable(gpumemtrace_cli main.cpp)
target_link_libraries(gpumemtrace_cli PRIVATE converter CLI11::CLI11)
set_target_properties(gpumemtrace_cli PROPERTIES
  OUTPUT_NAME gpumemtrace RUNTIME_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/bin)
