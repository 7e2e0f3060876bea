# The loss that suits the shape of the data, raced against the closed form.
name: auto
beta: auto
cost: auto
