"""Every connection to a network camera.

FFmpeg makes none of its own: it cannot pin a certificate, it always obeys `http_proxy` for RTSPS,
and it does not tell when it tries a password.
"""
