"""What an ad server embeds. See docs/client.md."""

from smcbandit.client.client import Client, Stats
from smcbandit.serving.chooser import Choice
from smcbandit.transport.connection import Network
from smcbandit.transport.security import Security

__all__ = ["Choice", "Client", "Network", "Security", "Stats"]
