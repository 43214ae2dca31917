"""A private certificate authority, made with the `openssl` command."""

import ssl
import subprocess
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Certificate:
    cert_file: Path
    key_file: Path

    def server_files(self) -> dict[str, str]:
        """For the `files` of a database server."""
        return {"server.crt": self.cert_file.read_text(), "server.key": self.key_file.read_text()}

    def riffle_settings(self) -> dict[str, Path]:
        return {"riffle.tls.certFile": self.cert_file, "riffle.tls.keyFile": self.key_file}


class Authority:
    """Keeps its files in `directory`."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._root = self._create(f"authority-{directory.name}", [])
        self.cert_file = self._root.cert_file

    def issue(self, name: str, alternative_name: str) -> Certificate:
        """`name` is the common name, and `alternative_name` is as `IP:127.0.0.1` or `DNS:example.test`."""
        signer = ["-CA", str(self._root.cert_file), "-CAkey", str(self._root.key_file)]
        extensions = ["-addext", f"subjectAltName={alternative_name}", "-addext", "basicConstraints=CA:FALSE"]
        return self._create(name, [*signer, *extensions])

    def client_context(self) -> ssl.SSLContext:
        """Trusts this authority alone."""
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.load_verify_locations(self.cert_file)
        return context

    def _create(self, name: str, options: list[str]) -> Certificate:
        made = Certificate(self._directory / f"{name}.crt", self._directory / f"{name}.key")
        request = ["openssl", "req", "-x509", "-days", "2", "-subj", f"/CN={name}", "-out", str(made.cert_file)]
        key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-noenc", "-keyout", str(made.key_file)]
        subprocess.run([*request, *key, *options], check=True, capture_output=True)
        return made
