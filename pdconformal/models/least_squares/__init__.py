"""Least squares and ridge, with every closed form that follows from one factorisation.

Start at `regression`, which has the textbook's formulas for leaving a row out and adding one.

model               the default model, and which closed forms it offers
factorisation       coordinates z in which the design is orthonormal
held_out            what the next two share
leave_one_out       jackknife+ for new rows
leave_cluster_out   jackknife+ for clusters
leave_two_out       jackknife+ for the training rows
added_row           full conformal, for new rows and for the training rows
residuals           the residuals with a row added, and rare levels
moving_knots        both methods, where most refits have knots or medians of their own
resamples           the fits to folds and to bootstrap resamples
"""
