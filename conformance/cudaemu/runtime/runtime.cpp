// The runtime, as one file. Each part may use those before it.
#include "faults.cpp"
#include "races.cpp"
#include "memory.cpp"
#include "shared.cpp"
#include "scheduler.cpp"
#include "hooks.cpp"
#include "launch.cpp"
#include "api.cpp"
