"""The Execute call, which keeps no state: a request and bytes go in, and bytes come out."""
