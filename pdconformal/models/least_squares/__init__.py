"""Least squares and ridge, with every closed form that follows from one factorisation.

regressor           the model
closed_forms        the solver that it offers, made of the parts below
factorisation       coordinates z in which the design is orthonormal
absorbed            the same, sparse, where a categorical has many levels
solution            one fit, with its residuals e, leverages h and leave-one-out residuals r
leave_one_out       jackknife+ for new rows, which `on_demand` starts
dropped_levels      that under ridge, for a level's only row
leave_two_out       jackknife+ for the training rows; `singular_pairs` has its rare levels
leave_cluster_out   jackknife+ for clusters; `cluster_levels` has their rare levels
added_row           full conformal, as `linear_residuals`; `lone_rows` has its rare levels
joined_levels       that under ridge, for a new row that joins a level's only row
designs             when the terms learn from data: which refits share a factorisation
moving_fit          when few do: one factorisation of the columns that stay, for `moving_knots`
reweighting         folds and resamples; `level_reweighting` is for those that lack levels
normal_theory       the classical interval

*Reach* and *bracket* are explained in `sets/pruned.py`, and the formulas in `leave_one_out`.
"""
