"""Line and branch coverage: `model` holds it, `gcov` collects it from C++, and `pages` shows it."""
