"""A frame as `Rows`: the formula's arrays, with the weights, groups and clusters beside them."""
