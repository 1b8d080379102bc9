"""What users hold: `Fit`, the frames that it returns, and what is said about them."""
