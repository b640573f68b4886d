"""A sandbox's only way to the network: a proxy on the host that allows or blocks each connection."""
