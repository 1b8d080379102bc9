"""R's syntax, operators and functions, as a formula may use them."""
