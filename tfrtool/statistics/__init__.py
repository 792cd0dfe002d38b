"""Statistics of features, and the drift between two data sets.

`features` merges the partial statistics that `measuring` computes for each chunk. `baseline` reduces them to a profile
that can be saved, and `drift` compares two profiles, with bounds on sampling `noise`. `dimensions` has the figures of
each position of a typed feature's last axis. `slices` has the same statistics for the records with each value of one
feature, and `slice_drift` compares those.
"""
