"""What the states of earlier releases need in order to load."""
