"""Private. The pipeline and the encoders as scikit-learn estimators."""
