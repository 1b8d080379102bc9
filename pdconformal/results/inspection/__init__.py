"""Looking into a fit, as one does in R.

summary      the model's own inference, beside what needs no model
effects      the answer along one predictor, with the others held still
importance   what is lost by leaving out each predictor
outliers     the rows that the fit finds strangest
errors       the held-out errors of the training rows, which those share
"""
