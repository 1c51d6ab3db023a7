"""A rule in production: the stream and its state, the HTTP service, and the monitor."""
