"""What a notebook shows. It takes plain frames and arrays, and knows nothing of fits.

    theme, spec             the look; charts as Vega-Lite dictionaries
    rendering, chart        those dictionaries as PNGs, and as Altair charts
    markup, table           HTML, numbers and labels; frames that have a caption and a `.plot()`
    notebook                any display as outputs that survive saving and export
    grouping                a column as a few bins or named groups
    report, marks, intervals        a result: its words, the rows to draw, and their chart
    diagnostics             the tables of summaries, coverage, scores and stability
    explanation, steps, pictures    how one row's interval came about
    studies                 a study's table and panels

Only `chart` imports Altair, which is slow to import. Import it on first use.
"""
