"""From candidate intervals to prediction sets. Nothing here fits a model.

base, trace         what sets can be asked: bounds, p-values, pieces, and one row's working
ranks, pool         the rank that alpha chooses, and the calibration rows that are ranked
ranked              intervals whose ends are order statistics: the plain definition
candidates          the candidates of split and CV+, and of jackknife+ by refitting
sorted_lists        their order statistics, under CV+
pruned              the same order statistics, without forming every candidate
jackknife           the candidates of jackknife+, from a model's closed form
full                full conformal, from a model's closed form
out_of_bag          the candidates of JaB
votes               sets that may be unions, found by a sweep; cross-conformal
labels              sets of labels, for a response with classes

docs/architecture.md has a glossary.
"""
