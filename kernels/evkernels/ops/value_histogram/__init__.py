"""ValueHistogram: counts of the values of a column, in equal or irregular bins."""
