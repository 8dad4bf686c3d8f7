// Every field of an event is stored as one integer. An optional is its value plus 1, or 0 for nothing.
#pragma once

#include "format/base/bytes.h"
#include "format/events/event.h"

namespace gpumemtrace {

template <typename Field>
constexpr uint64_t to_stored(const Field& field) {
  return static_cast<uint64_t>(field);
}
constexpr uint64_t to_stored(const std::optional<uint64_t>& field) { return field ? *field + 1 : 0; }

template <typename Field>
constexpr void from_stored(uint64_t stored, Field& field) {
  field = static_cast<Field>(stored);
}
constexpr void from_stored(uint64_t stored, std::optional<uint64_t>& field) {
  field = stored == 0 ? std::nullopt : std::optional(stored - 1);
}

// How many bytes it takes in the staging ring.
template <typename Field>
constexpr size_t kStagedBytes = sizeof(Field) < sizeof(uint64_t) ? sizeof(Field) : sizeof(uint64_t);

template <typename Body>
constexpr size_t kFieldsOf = std::tuple_size_v<decltype(Body::fields(std::declval<Body&>()))>;

template <typename Body>
void write_fields(ByteWriter& out, const Body& body) {
  for_each_field(body, [&](const auto& field) { out.number(to_stored(field)); });
}

template <typename Body>
Body read_fields(ByteReader& in) {
  Body body;
  for_each_field(body, [&](auto& field) { from_stored(in.number(), field); });
  return body;
}

}  // namespace gpumemtrace
