"""Finds and removes duplicates: equal or similar records, within one data set or between two."""
