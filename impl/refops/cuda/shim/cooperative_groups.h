// Stands in for CUDA's header of this name: the barrier across a grid.
#pragma once

namespace cooperative_groups {

struct grid_group {
  void sync() const { emulation::wait(emulation::Wait::grid); }
};

inline grid_group this_grid() { return {}; }

}  // namespace cooperative_groups
