"""Events as the guide to existing topics has them."""

import re
from datetime import datetime, timedelta, timezone

from tests.support.environment import ROOT

GUIDE = (ROOT / "docs" / "existing-topics.md").read_text()
(SETTINGS,) = re.findall(r"```toml\n(.*?)```", GUIDE, re.DOTALL)
(EXAMPLES,) = (block.splitlines() for block in re.findall(r"```json\n(.*?)```", GUIDE, re.DOTALL))


def served(event):
    moment = datetime.fromtimestamp(event["ts_ms"] / 1000, timezone(timedelta(hours=1)))
    return {
        "request": {"id": event["impression_id"], "time": moment.isoformat()},
        "line_item": event["campaign_id"],
        "creative": {"id": event["arm_id"]},
        "user": event.get("context", {}),
    }


def action(event, kind="click"):
    ids = {"request_id": event["impression_id"], "line_item": event["campaign_id"]}
    return ids | {"type": kind, "at": event["ts_ms"] / 1000}
