"""What is learnt: the task interface, and the built-in data sets and models."""
