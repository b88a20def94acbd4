"""Float formats, rounding, and formulas that carry their own error bound."""
