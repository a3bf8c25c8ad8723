"""The methods behind `unique`. Each works on integers, and finds their distinct values in order."""
