#include "converter/snapshots/snapshot_about.h"

#include <fmt/ranges.h>

#include <span>

#include "format/base/secrets.h"
#include "format/events/facts.h"

namespace gpumemtrace {
namespace {

constexpr size_t kMaxAboutItems = 1024;

std::string text_in(const PickleValue& value) {
  return value.text() ? value.text()->text.substr(0, kMaxTextBytes) : "";
}

std::span<const PickleValue> items_in(const PickleValue& value) {
  const PickleObject* container = value.list() ? value.list() : value.dict();
  if (!container) return {};
  return std::span(container->items).first(std::min(container->items.size(), kMaxAboutItems));
}

// The string is the one that was given last, so a call at run time can hide an option that is still in force.
std::string settings_in(const PickleValue& settings) {
  std::string conf = text_in(entry_of(settings, "PYTORCH_CUDA_ALLOC_CONF"));
  if (conf.empty()) conf = text_in(entry_of(settings, "PYTORCH_ALLOC_CONF"));
  const auto add = [&](std::string_view option, const auto& value) {
    if (conf.find(option) == std::string::npos)
      conf += fmt::format("{}{}:{}", conf.empty() ? "" : ",", option, value);
  };
  if (entry_of(settings, "expandable_segments").integer().value_or(0) != 0)
    add("expandable_segments", "True");
  if (const uint64_t bytes = entry_of(settings, "max_split_size").integer().value_or(0);
      bytes != 0 && bytes < INT64_MAX) {
    add("max_split_size_mb", bytes >> 20);
  }
  if (const double share = entry_of(settings, "garbage_collection_threshold").real().value_or(0); share > 0)
    add("garbage_collection_threshold", share);

  std::vector<std::string> divisions;
  bool divides = false;
  const auto by_size = items_in(entry_of(settings, "roundup_power2_divisions"));
  for (size_t i = 0; i + 1 < by_size.size(); i += 2) {
    const uint64_t count = by_size[i + 1].integer().value_or(0);
    divides |= count != 0;
    divisions.push_back(fmt::format("{}:{}", text_in(by_size[i]), count));
  }
  if (divides) add("roundup_power2_divisions", fmt::format("[{}]", fmt::join(divisions, ",")));
  return conf;
}

void read_our_own(const PickleValue& about, SnapshotContents& contents) {
  contents.is_ours = true;
  const auto facts = items_in(entry_of(about, "facts"));
  for (size_t i = 0; i + 1 < facts.size(); i += 2) contents.facts[text_in(facts[i])] = text_in(facts[i + 1]);
  if (const auto command = contents.facts.find(fact::kCommand); command != contents.facts.end())
    command->second = masked_command(command->second);
  contents.facts.erase(fact::kAllocatorControls);  // a pickle has none of them
  // How the process ended says nothing about an OOM in a window that ends earlier.
  if (entry_of(entry_of(about, "window"), "end").integer() != entry_of(about, "events").integer())
    contents.facts.erase(fact::kExitStatus);

  for (const char* key : {"notices", "losses"}) {
    for (const PickleValue& sentence : items_in(entry_of(about, key)))
      contents.notices.push_back(text_in(sentence));
  }
  if (text_in(entry_of(about, "layers")) == "pinned")
    contents.notices.emplace_back("what this pickle shows as device 0 is pinned host memory");
}

}  // namespace

const PickleValue& entry_of(const PickleValue& dict, std::string_view key) {
  static const PickleValue absent;
  for (size_t end = dict.dict() ? dict.dict()->items.size() : 0; end >= 2; end -= 2) {
    const PickleObject* name = dict.dict()->items[end - 2].text();
    if (name && name->text == key) return dict.dict()->items[end - 1];
  }
  return absent;
}

void read_about(const PickleValue& top, SnapshotContents& contents) {
  if (const PickleValue& settings = entry_of(top, "allocator_settings"); settings.dict())
    contents.settings = settings_in(settings);
  if (const PickleValue& about = entry_of(top, "gpumemtrace"); about.dict()) read_our_own(about, contents);
}

}  // namespace gpumemtrace
