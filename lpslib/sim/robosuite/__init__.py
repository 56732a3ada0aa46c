"""The robosuite tasks: environments, a fast controller and renderer, and demonstrators."""
