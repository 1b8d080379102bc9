"""What every layer shares: rows as arrays, the splitter, the runner of fits, and the limits."""
