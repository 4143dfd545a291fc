"""The response: its family, its transform, how it was recorded, and its distribution."""
