"""Benchmarks, accuracy checks and oracles. scripts/tool installs what each needs, and runs it."""
