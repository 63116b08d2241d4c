"""The papers' learning stages as scikit-learn estimators."""
