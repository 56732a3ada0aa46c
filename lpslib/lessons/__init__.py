"""Data, plots, widgets and exercises for the course notebooks. No other package imports this."""
