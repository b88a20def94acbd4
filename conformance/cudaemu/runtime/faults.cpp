// Says where in the user's source something went wrong, and ends the process, since a GPU's context
// does not survive a fault either. faults.py reads these lines.
#include <dlfcn.h>
#include <execinfo.h>

#include <cstdarg>
#include <cstdio>
#include <cstdlib>
#include <map>

#include "runtime.h"

namespace cudaemu {

std::string text(const char* format, ...) {
  char buffer[1024];
  va_list arguments;
  va_start(arguments, format);
  std::vsnprintf(buffer, sizeof buffer, format, arguments);
  va_end(arguments);
  return buffer;
}

Trace here() {
  void* callers[16];
  return Trace(callers, callers + backtrace(callers, std::size(callers)));
}

Trace trace_of(const Thread& waiting) {
  if (&waiting == running) return here();
  Trace trace;
  auto frame = static_cast<void* const*>(waiting.context[0]);
  while (Address(frame) - Address(waiting.stack) < STACK && trace.size() < 16) {
    trace.push_back(frame[1]);
    frame = static_cast<void* const*>(frame[0]);
  }
  return trace;
}

static bool is_users(const std::string& line) {
  for (const char* folder : {HEADER_FOLDERS, "/usr/include/", "/usr/lib/", "??"})
    if (line.rfind(folder, 0) == 0) return false;
  return line.find(":?") == line.npos;
}

static std::string quoted(const std::string& word) {
  std::string result = "'";
  for (const char letter : word) result += letter == '\'' ? "'\\''" : std::string(1, letter);
  return result + "'";
}

// The user's library is the innermost one that is not the runtime.
static std::string addr2line_command(const Trace& trace) {
  Dl_info own, found;
  dladdr(&device_lock, &own);
  std::string command;
  const void* library = nullptr;
  for (const void* caller : trace) {
    if (!dladdr(caller, &found) || found.dli_fbase == own.dli_fbase) continue;
    if (!library) command = "LD_PRELOAD= addr2line -i -e " + quoted(found.dli_fname);
    if (!library) library = found.dli_fbase;
    if (found.dli_fbase == library) command += text(" %zx", Address(caller) - Address(library) - 1);
  }
  return library ? command + " 2>/dev/null" : "true";
}

std::string source_line(const Trace& trace) {
  static auto& known = *new std::map<std::string, std::string>;
  const std::lock_guard lock(device_lock);
  const auto [entry, is_new] = known.try_emplace(addr2line_command(trace), "an unknown line");
  FILE* const output = is_new ? popen(entry->first.c_str(), "r") : nullptr;
  if (!output) return entry->second;
  std::vector<std::string> lines;
  for (char buffer[4096]; std::fgets(buffer, sizeof buffer, output);) {
    std::string line = buffer;
    line.erase(std::min(line.find(" (discriminator"), line.size() - 1));
    if (is_users(line) && (lines.empty() || line != lines.back())) lines.push_back(line);
  }
  pclose(output);
  if (!lines.empty()) entry->second = lines[0];
  if (lines.size() > 1) entry->second += " (called from " + lines[1] + ")";
  return entry->second;
}

std::string name_of(const uint3& index) { return text("(%u, %u, %u)", index.x, index.y, index.z); }
std::string name_of(const Thread& thread) {
  return "thread " + name_of(thread.index) + " of block " + name_of(block->index);
}

[[noreturn]] static void end_with(const std::string& line) {
  std::fflush(nullptr);
  std::fprintf(stderr, "\n%s\n", line.c_str());
  std::abort();
}

void stop(const Trace& trace, const std::string& what) {
  end_with("CUDA emulation stopped at " + source_line(trace) + ": " + what);
}

void fault(const std::string& what) {
  stop(here(), (in_kernel() ? name_of(*running) : "host code") + " " + what);
}

void lack(const char* construct) {
  end_with("CUDA emulation cannot go on at " + source_line(here()) + ": it lacks " + construct);
}

void trap() noexcept { fault("trapped"); }

}  // namespace cudaemu

// The linker sends these calls here.

EXPORTED void __wrap___assert_fail(const char* condition, const char*, unsigned, const char*) {
  cudaemu::fault(std::string("failed the assertion ") + condition);
}

static void require_host() {
  if (cudaemu::in_kernel()) cudaemu::lack("malloc and new in a kernel");
}
EXPORTED void* __wrap_malloc(size_t size) { return require_host(), std::malloc(size); }
EXPORTED void* __wrap__Znwm(size_t size) { return require_host(), operator new(size); }
EXPORTED void* __wrap__Znam(size_t size) { return require_host(), operator new[](size); }
