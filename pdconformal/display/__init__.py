"""What a notebook shows. It takes plain frames and arrays, and knows nothing of fits.

What all displays share:

    theme, spec, plot       the look; charts as Vega-Lite dictionaries, built layer by layer
    rendering, chart        those dictionaries as PNGs, and as Altair charts
    markup, table           HTML, numbers and labels; frames that have a caption and a `.plot()`
    notebook                any display as outputs that survive saving and export
    grouping                a column as a few bins or named groups

The displays:

    report                  the words and the table of a result or a fit
    intervals               a result's chart, of the rows in an `arrangement`
    label_sets, distributions, forecast     the charts of the other kinds of result
    diagnostics             the tables of summaries, coverage, scores, stability and checks
    explanations/           how one row's interval or set came about
    inspection              a fit's summary, effects, importance and outliers
    study                   a study's table and charts

Only `chart` imports Altair, which is slow to import. Import it on first use.
"""
