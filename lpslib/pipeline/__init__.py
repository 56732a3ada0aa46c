"""An experiment as a graph of cached stages, and its execution."""
