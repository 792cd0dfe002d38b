"""The stage of `--resize`: the images' new `pixels`, the `names` of what follows them, and their `coordinates`."""
