"""The expression language of `--where`, `--set` and `--keep-items`, a small subset of Python.

`syntax` parses the text with Python's `ast` module and rejects everything outside the subset; the text is never passed
to `eval`. `evaluation` walks the tree once for each chunk, and computes each node for all the records at once as an
Arrow array. `values` wraps those arrays and converts between lists, scalars and truth values.

Most operations are written for single values: arithmetic and conversions in `functions`, and others in `maths`, `text`,
`hashing` and `vocabulary`. `items` applies them to lists, item by item. `whole_lists` has those that take a list as a
whole, and `provenance` gives the names that describe a record, such as `_file`. `single_texts` judges whether a
list was taken for a text.

A typed feature is a list too, with its shape kept beside it. `typed_features` decodes it and stores a result in a type,
and `shapes` broadcasts, indexes and reduces it as NumPy does. `result_types` tells a result's type before the run.

`inspection` answers questions about the tree alone. It finds the filters that are plain enough for `kernel.compare`.
"""
