# One-vs-rest hinges.
name: ovr
beta: auto
