"""The one description of a model, with no rows: its columns, terms and priors."""
