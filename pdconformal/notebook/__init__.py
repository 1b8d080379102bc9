"""The bridge from fits to `display`, which knows nothing of them.

facts                       what there is to say about a fit or a result
explaining, working         one row's interval, worked out again step by step
exploring, menus, source    the explorer's fits, its choices and its line of code
"""
