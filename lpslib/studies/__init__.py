"""The measurements, tables and charts of the manual; run `python -m lpslib.studies.NAME`."""
