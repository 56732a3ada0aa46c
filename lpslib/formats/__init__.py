"""Readers and writers of other projects' data sets, all in terms of `Episode`."""
