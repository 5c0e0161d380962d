"""Where the Schema Registry is, and how to sign in."""

from smcbandit.transport.secrets import Credentials, expanded


class RegistryAccess(Credentials, frozen=True, kw_only=True):
    section = "schema_registry"

    url: str = ""  # or several, with commas between

    def __post_init__(self) -> None:
        super().__post_init__()
        if "@" in self.url:  # not shown, since it may hold a password
            raise ValueError("schema_registry.url takes no user or password: set its username")
        if self.url and not self.url.startswith(("https://", "http://")):
            raise ValueError("schema_registry.url must start with https:// or http://")
        if bool(self.username) != bool(self.password or self.password_file):
            raise ValueError("schema_registry.username and its password go together")

    def client_config(self) -> dict[str, str]:
        """For Confluent's client. Raises ValueError."""
        password = self._secret("password")
        config = {
            "url": self.url,
            "basic.auth.user.info": self.username and f"{self.username}:{password}",
            "ssl.ca.location": expanded(self.ca_file),
            "ssl.certificate.location": expanded(self.cert_file),
            "ssl.key.location": expanded(self.key_file),
        }
        return {key: value for key, value in config.items() if value}
