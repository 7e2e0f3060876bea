"""From samples and settings to a result, and to its files. Start at ``train.train_model``."""
