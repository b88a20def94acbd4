// gcov writes its counters at exit, which an abort skips. The abort goes on after the handler.
#include <csignal>

extern "C" void __gcov_dump();
static const auto previous_handler = std::signal(SIGABRT, [](int) { __gcov_dump(); });
