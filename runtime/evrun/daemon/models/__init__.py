"""The operator's folder of models. The daemon looks at its files, and never inside them."""
