"""The nine transforms: each changes a tensor's dtype, its layout or both."""
