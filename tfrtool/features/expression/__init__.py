"""The expression language of `--where` and `--set`, a small subset of Python.

`syntax` parses the text with Python's `ast` module and rejects everything outside the subset; the text is never passed
to `eval`. `evaluation` walks the tree once for each chunk, and computes each node for all the records at once as an
Arrow array. `values` wraps those arrays and converts between lists, scalars and truth values. `functions` has the
arithmetic and the built-in functions.
"""
