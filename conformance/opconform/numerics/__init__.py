"""Float formats, rounding and acceptance intervals: the oracle's arithmetic."""
