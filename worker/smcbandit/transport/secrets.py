"""Passwords and the like, which come from a variable or from a file of their own."""

from pathlib import Path
from typing import Any, ClassVar

from msgspec import Struct

# By section of the settings. Each has a twin whose name ends in `_file`.
SECRETS = {
    "security": ("password", "key_password", "client_secret"),
    "schema_registry": ("password",),
    "server": ("token",),
}
_LONGEST_PATH = 255  # a longer one is more likely a key in base64, which no error may show


class WithSecrets(Struct, frozen=True, kw_only=True):
    """A section of the settings that has secrets. Printing it shows none."""

    section: ClassVar[str]

    def __post_init__(self) -> None:
        for name in SECRETS[section := self.section]:
            if getattr(self, name) and getattr(self, f"{name}_file"):
                raise ValueError(f"set {section}.{name} or {section}.{name}_file, not both")

    def __repr__(self) -> str:
        fields = ", ".join(f"{name}={value!r}" for name, value in self.__rich_repr__())
        return f"{type(self).__name__}({fields})"

    def __rich_repr__(self) -> list[tuple[str, Any]]:
        hidden = SECRETS[self.section]
        values = ((name, getattr(self, name)) for name in self.__struct_fields__)
        return [(name, "***" if name.startswith(hidden) else own) for name, own in values if own]

    def _secret(self, name: str) -> str:
        if not (file := expanded(getattr(self, f"{name}_file"))):
            return str(getattr(self, name))
        # The path is not shown, since people put the password itself here by mistake.
        setting = f"{self.section}.{name}_file"
        try:
            lines = Path(file).read_text(encoding="utf-8-sig").strip("\r\n").split("\n")
        except OSError as error:
            raise ValueError(f"cannot use {setting}: {error.strerror}") from None
        except UnicodeDecodeError:
            raise ValueError(f"{setting} is not UTF-8 text; save it as UTF-8") from None
        if len(lines) > 1 or not lines[0]:
            raise ValueError(f"{setting} must hold one line, with the secret alone")
        return lines[0]


class Credentials(WithSecrets, frozen=True, kw_only=True):
    """For a service that we connect to."""

    ca_file: str = ""
    cert_file: str = ""
    key_file: str = ""
    username: str = ""
    password: str = ""
    password_file: str = ""

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("ca_file", "cert_file", "key_file"):
            if "-----" in getattr(self, name) or len(getattr(self, name)) > _LONGEST_PATH:
                raise ValueError(f"{self.section}.{name} takes a file's path, and not its contents")


def expanded(path: str) -> str | None:
    return str(Path(path).expanduser()) if path else None
