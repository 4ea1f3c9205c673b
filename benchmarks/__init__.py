"""Timing scripts. `python -m benchmarks --help` describes the main one."""
