"""Pipeline leak detection from pressure and sound."""
