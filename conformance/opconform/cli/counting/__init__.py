"""What `opconform coverage` needs to count a port's native code."""
