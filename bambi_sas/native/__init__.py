"""Machine code: compiling and caching it, and arithmetic that it can vectorise."""
