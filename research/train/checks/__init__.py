"""The checks of a user's job: its data, its batch function, and its step under `pmap`."""
