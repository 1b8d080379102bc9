"""How one row's result came about, with the numbers to check it by hand.

base            what every explanation has, and how it is laid out
intervals       an interval's tables; `steps` has its words and its chart
label_sets      all of those for a label set
"""
