from smcbandit.cli import checkpoint
from smcbandit.service.config.settings import Settings
from smcbandit.transport import connection
from smcbandit.wire.inputs import Input


def test_routers_get_their_offsets_on_a_cluster_that_has_no_coordinator_yet(monkeypatch):
    asked = []

    def set_commits(_, group, commits):
        asked.append({part: own.offset for part, own in commits.items()})
        if len(asked) == 1:
            raise connection.NoAnswerError("no coordinator")

    monkeypatch.setattr(checkpoint, "set_commits", set_commits)
    monkeypatch.setattr(connection, "_RETRY_SECONDS", 0)
    checkpoint._hand_to_routers(Settings(), {Input.CLICKS: [7]})
    assert asked == [{("clicks", 0): 7}] * 2
