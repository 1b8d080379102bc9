"""What calls return: `Fit` and its frames, with their checks, explanations and files."""
