"""A throwaway certificate authority, with one loopback server and one client."""

from dataclasses import dataclass
from pathlib import Path

from tests.servers.process import HOST, find_program, run

# Python 3.13 verifies strictly, and wants the key usage and both key identifiers.
_CONFIG = f"""
[req]
distinguished_name = name
[name]
[ca]
basicConstraints = critical, CA:TRUE
keyUsage = critical, keyCertSign
subjectKeyIdentifier = hash
[server]
extendedKeyUsage = serverAuth
subjectAltName = DNS:localhost, IP:{HOST}
authorityKeyIdentifier = keyid
[client]
extendedKeyUsage = clientAuth
authorityKeyIdentifier = keyid
"""


@dataclass(frozen=True)
class Certificates:
    """PEM files. The keys are not encrypted."""

    ca: Path
    server_cert: Path
    server_key: Path
    client_cert: Path
    client_key: Path


def issue_certificates(folder: Path) -> Certificates:
    program = find_program("openssl", "Install it (Debian: apt-get install openssl).")

    def openssl(arguments: str) -> None:
        run([program, *arguments.split()], cwd=folder)

    (folder / "openssl.cnf").write_text(_CONFIG)
    request = "req -config openssl.cnf -nodes -newkey ec -pkeyopt ec_paramgen_curve:prime256v1"
    openssl(f"{request} -x509 -days 30 -extensions ca -subj /CN=test-ca -keyout ca.key -out ca.crt")
    for serial, role in enumerate(("server", "client"), start=1):
        openssl(f"{request} -subj /CN=test-{role} -keyout {role}.key -out {role}.csr")
        openssl(
            f"x509 -req -in {role}.csr -CA ca.crt -CAkey ca.key -set_serial {serial} -days 30"
            f" -extfile openssl.cnf -extensions {role} -out {role}.crt"
        )
    return Certificates(
        ca=folder / "ca.crt",
        server_cert=folder / "server.crt",
        server_key=folder / "server.key",
        client_cert=folder / "client.crt",
        client_key=folder / "client.key",
    )
