"""All that adapts to Bambi: `Model`, `bf`, the families, and the use of its internals."""
