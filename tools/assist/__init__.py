"""Home Assistant's `assist` benchmarks, through a real Home Assistant in this process."""
