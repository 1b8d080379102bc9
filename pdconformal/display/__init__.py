"""What a notebook shows. It takes plain frames, arrays and callbacks, and knows nothing of fits.

    theme, spec, chart      the look; charts as Vega-Lite dictionaries; the same as Altair charts
    markup, table           HTML and numbers; frames that have a caption and a `.plot()`
    report, marks, intervals        a result: its words, the rows to draw, and their chart
    checks                  the tables of summaries, coverage, scores and stability
    explanation, pictures   how one row's interval came about
    explorer, live          the controls, and the chart that follows them

Only `chart` imports Altair, and only `explorer` and `live` import ipywidgets. Import those three
on first use.
"""
