"""Conversion between records and other formats.

The modules here turn records and reports into text: `display` and `pretty` draw records for a terminal, `proto_text`
prints protobuf's text format, `messages` shows payloads that are not Examples, `csv` chooses the columns of CSV output,
and `tables` and `schema_view` lay out reports. They return text or a layout to the caller, which does the writing. The
`importers` package goes the other way: it reads CSV, JSON, Parquet and other files, and yields TFRecord frames.
`flattening` turns other protobuf messages into features.
"""
