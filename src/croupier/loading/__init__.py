"""The Loader: epochs, state, and the work done ahead of the consumer."""
