"""A token, certificates, and the flags that use them."""

import trustme

import evrun

TOKEN = "s3cret-Vf_x9Lw2Rt7Yb1Nc5Hd0"


class Credentials:
    """Files in one folder: `ca` signed `board` and `me`, and `other-ca` signed `stranger`."""

    def __init__(self, folder):
        self.folder = folder
        ours, other = trustme.CA(), trustme.CA()
        ours.cert_pem.write_to_path(self["ca.pem"])
        other.cert_pem.write_to_path(self["other-ca.pem"])
        for name, issued in {
            "board": ours.issue_cert("127.0.0.1", "board.test"),
            "me": ours.issue_cert("me.test"),
            "stranger": other.issue_cert("me.test"),
        }.items():
            issued.cert_chain_pems[0].write_to_path(self[f"{name}.pem"])
            issued.private_key_pem.write_to_path(self[f"{name}.key"])
        (folder / "token").write_text(f"{TOKEN}\n")

    def __getitem__(self, name):
        return str(self.folder / name)

    def settings(self, *names):
        """The named kinds of protection, as `load_settings` takes them."""
        kinds = {
            "tls": {"tls_cert": self["board.pem"], "tls_key": self["board.key"]},
            "token": {"token_file": self["token"]},
            "clients": {"tls_client_ca": self["ca.pem"]},
        }
        return {key: value for name in names for key, value in kinds[name].items()}

    def flags(self, *names):
        return [f"--{key.replace('_', '-')}={path}" for key, path in self.settings(*names).items()]

    def identity(self, name):
        return evrun.Tls(ca=self["ca.pem"], cert=self[f"{name}.pem"], key=self[f"{name}.key"])
