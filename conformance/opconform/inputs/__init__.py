"""The strategies, shapes and values from which the clauses draw their calls."""
