# Compare the losses that suit the labels, and keep the best on validation data.
name: auto
beta: auto
cost: auto
