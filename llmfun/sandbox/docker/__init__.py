"""The Docker backend. No other package uses the Docker SDK or its parameters."""
