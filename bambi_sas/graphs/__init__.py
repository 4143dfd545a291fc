"""All that builds PyMC graphs. Nothing imports it until a graph is needed."""
