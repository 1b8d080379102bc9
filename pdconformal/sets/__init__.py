"""From candidate intervals to prediction sets. Nothing here knows which method it serves.

base, trace         what sets can be asked: bounds, p-values, pieces, and one row's working
ranks, pool         the rank that alpha chooses, and the calibration rows that are ranked
ranked              intervals whose ends are order statistics: the plain definition
candidates, sorted_lists, pruned    the same order statistics, without forming every candidate
jackknife, full     sets from a model's closed forms
votes, sweep        sets that may be unions
"""
