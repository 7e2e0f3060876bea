# Plain float32.
name: none
