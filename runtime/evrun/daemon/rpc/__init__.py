"""The daemon's gRPC server: its addresses, access rules and services."""
