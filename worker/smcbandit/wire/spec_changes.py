"""What a model loses when its spec changes."""

from smcbandit.wire.spec import MODEL_KEYS, TIME_FEATURES, Feature, Spec, level_name


def reason_to_rebuild(old: Spec, new: Spec) -> str | None:
    """Why the model cannot go on as it is, if it cannot. A rebuilt one keeps each arm's CTR."""
    for key in ("model", *MODEL_KEYS):
        if getattr(old, key) != getattr(new, key):
            return f"`{key}` changes"
    for name, feature in old.features.items():
        if name not in new.features:
            return f"feature {name!r} is removed"
        if not _extends(feature, new.features[name]):
            return f"feature {name!r} changes its kind or range, or loses a level"
        if feature in TIME_FEATURES and old.timezone != new.timezone:
            return f"`timezone` moves feature {name!r}"
    return None


def changes_to_comparison(old: Spec, new: Spec) -> list[str]:
    """The keys whose change starts the lift, or a shadow run's gain, afresh."""
    return [key for key in ("holdout", "goal", "shadow") if getattr(old, key) != getattr(new, key)]


def _extends(old: Feature, new: Feature) -> bool:
    if isinstance(old, list) and isinstance(new, list):
        return set(map(level_name, old)) <= set(map(level_name, new))
    return old == new or (isinstance(old, list) and new == "categorical")
