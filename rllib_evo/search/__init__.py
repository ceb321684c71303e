"""Ask-and-tell search over flat parameter vectors. Fitness is always maximised."""
