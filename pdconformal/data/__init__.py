"""A frame as `Rows`: the formula's arrays, with gaps, weights and groups accounted for."""
