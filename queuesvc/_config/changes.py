"""What a reload changed, in words."""

from queuesvc._base.types import JsonDict

_HEADINGS = {
    "datasets_added": "datasets added",
    "datasets_removed": "datasets removed",
    "data_changed": "datasets with new data",
    "recipe_changed": "datasets with a new recipe",
    "named_recipes": "recipes added, changed or removed",
}


def describe_changes(changes: JsonDict) -> list[str]:
    lines = [f"{text}: {', '.join(map(repr, changes[key]))}" for key, text in _HEADINGS.items() if changes.get(key)]
    return lines or ["no dataset or recipe has changed"]


def restart_notice(changes: JsonDict) -> str:
    return f"these options keep their old values until the daemon restarts: {', '.join(changes['needs_restart'])}"
