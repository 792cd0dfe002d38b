"""Where a plan's records come from: record files, files of other formats, Python objects, or other plans.

Each kind has a `Source`, which only describes the input, and a `SourceReader`, which the runner opens for one job. The
reader adds its files to `job.paths`, so that every record has an ID and a location, and yields chunks of framed
records.
"""
