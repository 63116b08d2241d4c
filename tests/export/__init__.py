"""A package, so that these helpers are found before the export/ folder of the checkout."""
