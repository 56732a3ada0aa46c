"""Push-T: a disk pushes a T-shaped block onto a goal, in a plane."""
