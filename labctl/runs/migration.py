"""Bringing the record of a run from an earlier format up to the present one. The file is not changed."""

from pathlib import Path
from typing import Any

from labctl.runs.wording import scored_figures


def migrated(record: dict[str, Any], folder: Path) -> dict[str, Any]:
    """Format 2 added pretraining, a short budget for fine-tuning, the test interval and how a run ended."""
    if record["format"] >= 2:
        return record
    record["format"] = 2
    record["settings"] |= {"noise_seed": None, "pretrain": False, "pretrain_epochs": None, "score_rows": None}
    if "resolved" in record:
        record["resolved"] |= {"default_frames": None, "pretraining_epochs": 0.0, "compared_rows": 0}
    if result := record.get("result"):
        rows, error = record["data"]["rows"]["test"], result["test_error_percent"]
        wrong = round((error or 0) * rows / 100)
        result |= scored_figures(record, wrong, rows, rows) | {
            "pretraining": None,
            "advice": None,
            "start_from": record["start_from"],
        }
        result["test_error_percent"] = error
    was_bumped, ending_file = record.pop("bench_moved", False), folder / ".live" / "ending.txt"
    if not result and (was_bumped or ending_file.is_file()):
        reason = ending_file.read_text(encoding="utf-8") if ending_file.is_file() else "the bench was bumped"
        record["ending"] = {
            "kind": "bump" if was_bumped else _kind_of_ending(reason, record),
            "reason": reason,
        }
    return record


def _kind_of_ending(reason: str, record: dict[str, Any]) -> str:
    """Format 1 kept only the message."""
    if reason.startswith(("stopped", "it was interrupted")):
        return "stopped"
    if reason.startswith("the weights stopped being finite"):
        return "diverged"
    return "error" if record["calibrations"] or record["bench_file"].get("ideal") else "calibration"
