"""All that one server process holds, which both of its listeners use."""

from smcbandit.client.background import Background
from smcbandit.server.choosing import Choosing
from smcbandit.server.intake import Intake, writable_topics
from smcbandit.server.operation import retry_later
from smcbandit.server.page.board import Board
from smcbandit.service.config.settings import Settings
from smcbandit.serving.choosers import Choosers


class Shell:
    """It reaches for Kafka only once its `background` is started."""

    def __init__(self, settings: Settings) -> None:
        self.board = Board()
        self.choosers = Choosers(settings.decisions.format, self.board.note)
        self.background = Background(
            settings.connection,
            settings.decisions.topic,
            writable_topics(settings),
            self.choosers,
            settings.server.buffer_bytes,
        )
        self.choosing = Choosing(self.choosers, self.background, settings.limits)
        self.intake = Intake(settings, self.background.buffer)

    def check_ready(self) -> None:
        """Until then, a campaign may be missing, or have a decision that has been replaced."""
        if not self.background.ready.is_set():
            raise retry_later(503, "the decisions have not been read from Kafka yet")

    def notice(self) -> str | None:
        """Why what it shows may be out of date."""
        reading = None if self.background.ready.is_set() else "reading the decisions from Kafka"
        return self.background.problem or reading
