"""`Predictor`: options, a model, a score and a method, put together and run on arrays."""
