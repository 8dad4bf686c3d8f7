// What the doctor has to say about one topic.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace gpumemtrace::doctor {

// `limited`: something would be missed or could not be tried. `problem`: it must be put right first.
enum class Status : uint8_t { ok, limited, problem };

struct Finding {
  std::string topic;
  Status status = Status::ok;
  std::string text;
};

struct Diagnosis {
  void add(std::string topic, Status status, std::string text) {
    findings.push_back({std::move(topic), status, std::move(text)});
  }
  void captures(bool does, std::string what) { (does ? captured : not_captured).push_back(std::move(what)); }

  std::vector<Finding> findings;
  std::vector<std::string> captured, not_captured, not_tried;
};

}  // namespace gpumemtrace::doctor
