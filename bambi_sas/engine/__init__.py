"""From a design and its rows to draws. It knows nothing of Bambi."""
