"""The shapes and values that the clauses aim at a port."""
