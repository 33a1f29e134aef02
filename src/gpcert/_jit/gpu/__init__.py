"""Running compiled functions on a GPU. Only `devices` may be imported without the `cuda` extra."""
