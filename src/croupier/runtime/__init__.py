"""Threads, memory and argument checks: what every other layer stands on."""
