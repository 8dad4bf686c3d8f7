#include "preload/hooks/torch_library.h"

#include <fcntl.h>
#include <link.h>

#include <algorithm>
#include <cstring>
#include <functional>
#include <system_error>

#include "format/bytes.h"
#include "format/file.h"

namespace gpumemtrace::torch {
namespace {

// Mangled names, up to where versions differ.
constexpr std::string_view kAllocatorVariable = "_ZN3c104cuda20CUDACachingAllocator9allocatorE";
constexpr std::string_view kNativeVtable =
    "_ZTVN3c104cuda20CUDACachingAllocator6Native22NativeCachingAllocatorE";
constexpr std::string_view kNative = "_ZN3c104cuda20CUDACachingAllocator6Native22NativeCachingAllocator";
constexpr std::string_view kPerDevice = "_ZN3c104cuda20CUDACachingAllocator6Native22DeviceCachingAllocator";
constexpr std::string_view kPoolIdType = "St4pairIyyE";

template <typename Item>
std::vector<Item> read_array(const File& file, uint64_t offset, uint64_t bytes) {
  if (offset > file.size() || bytes > file.size() - offset) throw FormatError("not a whole ELF file");
  std::vector<Item> items(bytes / sizeof(Item));
  file.read(offset, bytes).copy(reinterpret_cast<char*>(items.data()), items.size() * sizeof(Item));
  return items;
}

using SymbolVisitor = std::function<void(std::string_view name, AddressRange range)>;

// Calling an address taken from a replaced file would crash the job, so its code must equal what is loaded.
// The first page is enough: it holds the layout and the build id.
bool is_loaded_from(const Module& module, const File& file) {
  const std::string start = file.read(0, 4096);
  return !start.empty() &&
         std::memcmp(start.data(), reinterpret_cast<const void*>(module.range.begin), start.size()) == 0;
}

void for_each_symbol(const Module& module, const SymbolVisitor& visit) {
  const File file(module.code->path, O_RDONLY);
  if (!is_loaded_from(module, file)) return;
  const auto header = read_array<ElfW(Ehdr)>(file, 0, sizeof(ElfW(Ehdr))).front();
  const auto sections = read_array<ElfW(Shdr)>(file, header.e_shoff, header.e_shnum * sizeof(ElfW(Shdr)));
  for (const auto& table : sections) {
    if (table.sh_type != SHT_SYMTAB || table.sh_link >= sections.size()) continue;
    auto names = read_array<char>(file, sections[table.sh_link].sh_offset, sections[table.sh_link].sh_size);
    names.push_back('\0');
    for (const auto& symbol : read_array<ElfW(Sym)>(file, table.sh_offset, table.sh_size)) {
      if (symbol.st_shndx == SHN_UNDEF || symbol.st_name >= names.size()) continue;
      const uintptr_t address = module.base + symbol.st_value;
      visit(&names[symbol.st_name], {address, address + symbol.st_size});
    }
  }
}

// A wheel keeps the library in torch/lib, beside torch/version.py.
std::string read_torch_version(const std::string& library_path) {
  const std::string text =
      File(library_path.substr(0, library_path.rfind('/')) + "/../version.py", O_RDONLY).read(0, 4096);
  const size_t open = text.find_first_of("'\"", text.find("\n__version__"));
  if (open == std::string::npos) return {};
  return text.substr(open + 1, text.find(text[open], open + 1) - open - 1);
}

}  // namespace

AllocatorLibrary::AllocatorLibrary(const Module& module) : range(module.range) {
  const auto visit = [&](std::string_view name, AddressRange symbol) {
    if (name == kAllocatorVariable) allocator = symbol.begin;
    if (name == kNativeVtable) native_vtable = symbol.begin + 2 * sizeof(void*);  // past the RTTI
    const bool whole_function = name.find('.') == std::string_view::npos;  // not a .cold part or a clone
    const auto is = [&](std::string_view scope, std::string_view method) {
      return name.starts_with(scope) && name.substr(scope.size()).starts_with(method);
    };
    if (is(kNative, "27attachAllocatorTraceTrackerESt8function") && whole_function)
      attach_tracker = symbol.begin;
    if (is(kNative, "11initializedEv") && whole_function) is_initialized = symbol.begin;
    if (is(kPerDevice, "12record_traceE"))
      entries_have_pool = name.find(kPoolIdType) != std::string_view::npos;
    if (is(kNative, "8allocateE") || is(kNative, "9raw_allocE") || is(kNative, "21raw_alloc_with_streamE")) {
      entry_points.push_back(symbol);
    }
    if (is(kNative, "6mallocE") || is(kPerDevice, "6mallocE") || is(kPerDevice, "11alloc_blockE"))
      allocating.push_back(symbol);
  };
  try {
    for_each_symbol(module, visit);
    torch_version = read_torch_version(module.loader_name);
  } catch (const std::runtime_error&) {
    return;  // what was found so far stands, and can_track() tells whether it is enough
  }
}

bool any_within(std::span<const uintptr_t> return_addresses, std::span<const AddressRange> functions) {
  return std::any_of(return_addresses.begin(), return_addresses.end(), [&](uintptr_t address) {
    return std::any_of(functions.begin(), functions.end(),
                       [&](const auto& f) { return f.contains(address - 1); });
  });
}

}  // namespace gpumemtrace::torch
