"""One run, from its config to its folder. The command line and each trial of a sweep call this layer."""
