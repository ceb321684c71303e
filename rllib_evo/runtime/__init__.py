"""The bases that every algorithm extends: Algorithm, EnvRunner, Learner and RLModule. Dispatching their jobs."""
