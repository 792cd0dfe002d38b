"""Finds, reads and writes TFRecord files.

A file is a series of frames, each a record's bytes (its payload) with a length header and CRCs. To read, `inputs` turns
the user's paths and patterns into a list of files, `storage` picks the local or remote file system for each, `reader`
gets the stored bytes, and `inflate` decompresses them. `scanner` cuts the result into chunks, which are batches of
whole frames of about 1 MB, and reports the bytes that are not valid frames as `Damage`, with a cause from `diagnosis`.
To write, `writer` compresses bytes into temporary files, and `staging` renames those once the job has succeeded.
`spool` keeps chunks on disk in between, and `streams` opens inputs of other formats, such as CSV.
"""
