"""The host's end of the worker protocol. It works over any byte stream."""
