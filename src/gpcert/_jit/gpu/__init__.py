"""Running the same row functions on a GPU. Only `devices` may be imported without the extra."""
