"""`Predictor`: a formula, a model, a score and a method, fitted to a frame."""
