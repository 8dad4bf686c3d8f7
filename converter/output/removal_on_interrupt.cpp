#include "converter/output/removal_on_interrupt.h"

#include <unistd.h>

#include <array>
#include <atomic>
#include <climits>
#include <csignal>

namespace gpumemtrace {
namespace {

// A handler may read a slot at any time, on any thread, so slots are never freed.
struct RemovalSlot {
  enum class State : uint8_t { free, taken, armed };
  std::atomic<State> state{State::free};
  std::array<char, PATH_MAX> path{};
};
// Each of a command's threads writes a few files at once.
constinit std::array<RemovalSlot, 32> removal_slots;

void remove_and_die(int number) {
  for (RemovalSlot& slot : removal_slots) {
    auto armed = RemovalSlot::State::armed;
    if (slot.state.compare_exchange_strong(armed, RemovalSlot::State::taken)) unlink(slot.path.data());
  }
  std::signal(number, SIG_DFL);
  std::raise(number);
}

// A signal that is ignored or handled does not end the process. Nor does any end a container's first.
void catch_deadly_signals() {
  if (getpid() == 1) return;
  for (const int number : {SIGINT, SIGTERM, SIGHUP}) {
    struct sigaction before{};
    if (sigaction(number, nullptr, &before) == 0 && before.sa_handler == SIG_DFL)
      std::signal(number, remove_and_die);
  }
}

}  // namespace

RemovalOnInterrupt::RemovalOnInterrupt(const std::filesystem::path& path) {
  catch_deadly_signals();
  for (; slot_ < removal_slots.size(); ++slot_) {
    RemovalSlot& slot = removal_slots[slot_];
    auto free = RemovalSlot::State::free;
    if (!slot.state.compare_exchange_strong(free, RemovalSlot::State::taken)) continue;
    slot.path[path.native().copy(slot.path.data(), slot.path.size() - 1)] = '\0';
    slot.state = RemovalSlot::State::armed;
    return;
  }
}

RemovalOnInterrupt::~RemovalOnInterrupt() {
  auto armed = RemovalSlot::State::armed;
  if (slot_ < removal_slots.size())
    removal_slots[slot_].state.compare_exchange_strong(armed, RemovalSlot::State::free);
}

}  // namespace gpumemtrace
