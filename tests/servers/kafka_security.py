"""The secure listeners of a local Kafka: what the broker is told, and what a client needs."""

import base64
import json
import time
from pathlib import Path

from tests.servers.certificates import issue_certificates

_SCRAM = ("SCRAM-SHA-256", "SCRAM-SHA-512")
_MODULES = "org.apache.kafka.common.security"


class KafkaSecurity:
    """One user, known to every SASL mechanism, and the certificates of both secure listeners."""

    mechanisms = ("PLAIN", *_SCRAM, "OAUTHBEARER")
    username = "onceward"
    password = "kafka-test-password"

    def __init__(self, folder: Path) -> None:
        self.certificates = issue_certificates(folder)
        self._keystore = folder / "keystore.pem"
        self._keystore.write_text(self.certificates.server_key.read_text() + self.certificates.server_cert.read_text())

    def token(self, lifetime_seconds: int = 3600) -> str:
        """An unsigned JWT, which the broker's built-in OAUTHBEARER validator accepts."""
        now = int(time.time())
        parts = ({"alg": "none"}, {"sub": self.username, "iat": now, "exp": now + lifetime_seconds})
        encoded = (base64.urlsafe_b64encode(json.dumps(part).encode()).decode() for part in parts)
        return "".join(f"{part.rstrip('=')}." for part in encoded)

    def broker_settings(self) -> dict[str, object]:
        logins = {
            "PLAIN": f'plain.PlainLoginModule required user_{self.username}="{self.password}"',
            **dict.fromkeys(_SCRAM, "scram.ScramLoginModule required"),
            "OAUTHBEARER": "oauthbearer.OAuthBearerLoginModule required unsecuredLoginStringClaim_sub=node",
        }
        return {
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": self._keystore,
            "ssl.truststore.type": "PEM",
            "ssl.truststore.location": self.certificates.ca,
            "listener.name.ssl.ssl.client.auth": "required",
            "sasl.enabled.mechanisms": ",".join(self.mechanisms),
            **{
                f"listener.name.sasl_ssl.{mechanism.lower()}.sasl.jaas.config": f"{_MODULES}.{login};"
                for mechanism, login in logins.items()
            },
        }

    def format_arguments(self) -> list[str]:
        """SCRAM users live in the metadata log, so they go in when it is formatted."""
        return [f"--add-scram={name}=[name={self.username},password={self.password}]" for name in _SCRAM]
