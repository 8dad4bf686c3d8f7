#include "preload/sources/torch/custom_nodes.h"

#include <algorithm>
#include <span>

#include "preload/sources/python/objects.h"
#include "preload/stacks/python_stack.h"

namespace gpumemtrace::torch {
namespace {

constexpr size_t kMaxCustomNodeSites = 1 << 12;

// Needs a FrameReadGuard. Empty unless this thread is inside the node's backward().
std::string_view context_class_of(const char* node) {
  for (const std::string_view function : {"apply", "apply_boxed"}) {
    const char* objects[4] = {};
    for (const char* object : std::span(objects, first_arguments(function, objects))) {
      const uintptr_t type = python::type_of(object);
      const std::string_view name = python::name_of_type(type);
      if (!name.ends_with("Backward")) continue;
      // The context points at its node. That of an enclosing backward pass does not.
      const std::span words(reinterpret_cast<const char* const*>(object),
                            python::size_of_instance(type) / sizeof node);
      if (std::ranges::find(words, node) != words.end()) return name;
    }
  }
  return {};
}

}  // namespace

const Site* CustomNodeNames::named(const Site* site, const char* node) {
  const FrameReadGuard reading;
  const std::string_view name = context_class_of(node);
  if (name.empty()) {
    const auto known = latest_.find(site->digest);
    if (known == latest_.end()) return site;
    return known->second.is_ambiguous && known->second.node != node ? site : &known->second.site;
  }
  if (latest_.size() > kMaxCustomNodeSites) latest_.clear();
  Latest& latest = latest_[site->digest];
  latest.node = node;
  if (latest.site.node != name) {
    latest.is_ambiguous = !latest.site.node.empty();
    latest.site = *site;
    latest.site.node = name;
    latest.site.digest = site_digest(latest.site);
  }
  return &latest.site;
}

}  // namespace gpumemtrace::torch
