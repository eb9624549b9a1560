"""The nine transforms: each is a walk over two layouts with a conversion of every element."""
