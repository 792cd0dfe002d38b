"""How a plan's output gets into files.

`formats.preparing` chooses an `OutputFormat`, and adds its encoder to the plan as the last stage. The `Sink` takes the
resulting chunks, and writes the files under temporary names. It gives them their real names together, once the job has
succeeded.

Where the records go:

- `options`: what the user asked for, and the file names that follow.
- `sharding`: which record goes to which shard.
- `routing`: the tree of files that a chunk is passed down.
- `types_to_save`: the types that are saved beside each file.

What may be written. Each module answers one question:

- `admitting`: may this job write here at all? It asks the others, before the work and again at the commit.
- `replacing`: are the files under the output's names its earlier self, and which of those would be left over?
- `neighbours`: where may that earlier self have files with other names?
- `recognising`: does an existing file hold the output's format?
- `own_output`: has a glob taken in the earlier output as an input?
- `privacy`: who may read the new files?
- `resuming`: which outputs can `--skip-existing` keep?
"""
