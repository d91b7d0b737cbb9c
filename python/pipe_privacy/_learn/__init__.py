"""The stage that fits any estimator in the style of scikit-learn."""
