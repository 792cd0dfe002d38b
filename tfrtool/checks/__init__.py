"""Checks on whole data sets."""
