"""`Model` and the families as Bambi's, and all use of its and formulae's internals."""
