// In our JSON, what is unknown is null.
#pragma once

#include <nlohmann/json.hpp>
#include <optional>

namespace gpumemtrace {

template <typename Value>
nlohmann::json or_null(const std::optional<Value>& value) {
  return value ? nlohmann::json(*value) : nlohmann::json();
}

}  // namespace gpumemtrace
