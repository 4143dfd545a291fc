"""A design with its draws: predictions, groups and effects. It knows nothing of Bambi."""
