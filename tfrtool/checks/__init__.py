"""Checks and summaries of whole data sets, behind the commands `verify`, `stats`, `digest`, `diff` and `report`.

`verify` scans each file for damage and passes its chunks to `payloads`, which can check that they parse, follow a
schema (`conformance`) and hold valid images (`images`). The problems are collected in a `report.Report`. `statistics`
and `digest` take partial results computed from chunks, and merge them in record order. `difference` compares two chunks
record by record, and `drift` compares the profiles (`baseline`) of two data sets, with bounds on sampling `noise`.
`statistics_view` formats statistics for the terminal, and `page` formats them as HTML.
"""
