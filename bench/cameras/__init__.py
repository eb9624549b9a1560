"""The rows that time recordings and live cameras."""
