"""Least squares and ridge, with every closed form that follows from one factorisation.

regressor       the model, and the solver that it offers
factorisation   coordinates z in which the design is orthonormal
solution        one fit, with its residuals e, leverages h and leave-one-out residuals r
designs         when the terms learn from data: which refits share a factorisation
leave_one_out, leave_two_out    jackknife+, for new rows and for the training rows
leave_cluster_out               jackknife+ on whole clusters
added_row, lone_rows            full conformal, and its treatment of rare levels
reweighting     folds and resamples
normal_theory   the classical interval
"""
