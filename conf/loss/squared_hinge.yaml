# One-vs-rest with squared hinges, as in scikit-learn's LinearSVC.
name: squared_hinge
