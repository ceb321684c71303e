"""Networks: encoders, memory and heads, and stacks of their copies."""
