"""Label spreading over tables of numbers."""
