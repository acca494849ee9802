"""Makes a data set from a user's own files."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from labctl.data.columns import categories, choose_label, looks_like_serial_numbers, reason_to_leave_out
from labctl.data.dataset import Dataset, Split, complete_splits
from labctl.data.images import image_rows, resized_shape
from labctl.data.labels import NO_LABEL, class_indices, find_classes
from labctl.data.records import Records, read_records
from labctl.data.schema import Feature, ImageSizes, Schema, encode, extract
from labctl.tables import Column, Table
from labctl.tables.files import check_shape
from labctl.tables.table import listing
from labctl_drivers.arrays import Floats
from labctl_drivers.errors import Refusal

MIN_ROWS_TO_SPLIT = 10


def load_file(
    path: Path,
    *,
    seed: int,
    label: str | int | None,
    held_out: Mapping[str, Path],
    ignore: Sequence[str | int],
    keep: Sequence[str | int],
    side: int | None,
) -> Dataset:
    parts = read_records(path, label)
    if "train" not in parts:
        raise Refusal(f"{path} has arrays for {listing(parts)}, but none to train on")
    records = parts.pop("train")
    table, notes = records.table, list(records.table.notes)
    ignored = [table.column(name, "--ignore") for name in ignore]
    labels, reason = _label_column(records, label, ignored)
    classes = find_classes(labels)
    notes.append(f"Labels: {reason}. Classes: {listing(classes)}.")

    if records.images is not None:
        read = records.images.shape[1:]
        sizes = ImageSizes(read=(read[0], read[1]), used=resized_shape(read, side))
        schema, features = Schema(image=sizes), image_rows(records.images, sizes.used)
    else:
        if not table.has_header:
            notes.append("The columns have no names: the first row is data.")
        kept = [table.column(name, "--keep") for name in keep]
        chosen = _choose_features(table, labels, ignored, kept, notes)
        schema = Schema(
            columns=[column.name for column in table.columns],
            header=table.has_header,
            label=labels.position,
            classes=list(classes),
            features=chosen,
            image=None if side is None else _square_images(path, chosen, side),
        )
        check_shape(path, len(table), len(schema.feature_names))
        features = encode(schema, dict(enumerate(table.columns)))
    if schema.image:
        notes.append("Images of {}×{} pixels, used at {}×{}.".format(*schema.image.read, *schema.image.used))

    rows = _labelled_rows(features, labels, classes, notes)
    for part, other in held_out.items():
        # For IDX, `label` is the training set's own file of labels.
        found = read_records(other, None if Path(str(label)).is_file() else label)
        if len(found) > 1 or other.samefile(path):
            raise Refusal(f"--{part} {other} must hold only the {part} rows, and none that are trained on")
        parts[part] = found["train"]
    given = {part: _held_out_rows(other, schema, classes, notes) for part, other in parts.items()}
    if len(rows) < MIN_ROWS_TO_SPLIT:
        notes.append(f"With fewer than {MIN_ROWS_TO_SPLIT} rows, none are held out.")
        given = {"validation": rows[:0], "test": rows[:0], **given}
    splits = complete_splits(rows, seed, given.get("validation"), given.get("test"))
    names = schema.feature_names
    hidden = default_hidden(len(names), len(classes))
    stored = schema.model_dump(mode="json")
    return Dataset(path.name, *splits, classes, names, (hidden,), len(classes), tuple(notes), stored)


def default_hidden(features: int, classes: int) -> int:
    """Near the named sets' sizes: 6 for Wine, 32 for the digits and 64 for images."""
    return int(np.clip(round(math.sqrt(features * classes) * (1.3 if classes > 3 else 1)), 6, 64))


def _label_column(records: Records, label: str | int | None, ignored: list[Column]) -> tuple[Column, str]:
    table = records.table
    if records.label:
        return records.label, "the array beside the features"
    if records.images is not None:
        raise Refusal(
            f"{table.path} holds images but not a label for each. For an IDX file, give the file of labels "
            "with --label; in an npz, save them as a second array."
        )
    if label is not None:
        column = table.column(label, "--label")
        return column, str(column)
    column, reason = choose_label(table, ignored)
    return column, f"{column}, {reason}"


def _choose_features(
    table: Table, labels: Column, ignored: list[Column], kept: list[Column], notes: list[str]
) -> list[Feature]:
    columns = [column for column in table.columns if column is not labels and column not in ignored]
    serial_numbers = [column for column in columns if looks_like_serial_numbers(column)]
    features = []
    left_out: dict[str, list[Column]] = {"--ignore names it": ignored} if ignored else {}
    for column in columns:
        if column not in kept and (reason := reason_to_leave_out(column, serial_numbers)):
            left_out.setdefault(reason, []).append(column)
        elif column.is_numeric:
            features.append(Feature(column=column.position, unit=column.parsed.unit))
        else:
            words = categories(column)
            features.append(Feature(column=column.position, categories=words or None))
            notes.append(f"Categories in {column}: {listing(words)}.")
    notes += [f"Left out {listing(found)}: {reason}." for reason, found in left_out.items()]
    if any(reason.endswith(("id", "rows")) for reason in left_out):
        notes.append("To train on a column that was left out, name it with --keep.")
    used = {feature.column for feature in features}
    if doubtful := [column for column in serial_numbers if column.position in used and column not in kept]:
        notes.append(
            f"Training on {listing(doubtful, 3)}: long whole numbers. If they are ids, use --ignore."
        )
    if not features:
        raise Refusal(" ".join([f"{table.path} has no column of features.", *notes]))
    return features


def _square_images(path: Path, features: list[Feature], side: int) -> ImageSizes:
    length = math.isqrt(len(features))
    if length**2 != len(features) or any(feature.categories for feature in features):
        raise Refusal(f"--side resizes images, but the {len(features)} features of {path} make no square")
    return ImageSizes(read=(length, length), used=resized_shape((length, length), side))


def _held_out_rows(records: Records, schema: Schema, classes: Sequence[str], notes: list[str]) -> Split:
    features, labels = extract(records, schema)
    if labels is None:
        raise Refusal(f"{records.table.path} has no column of labels like that of the training file")
    notes += [f"{records.table.path.name}: {note}" for note in records.table.notes]
    return _labelled_rows(features, labels, classes, notes)


def _labelled_rows(features: Floats, labels: Column, classes: Sequence[str], notes: list[str]) -> Split:
    rows, name = Split(features, class_indices(labels, classes)), labels.table.path.name
    if unlabelled := int(np.sum(rows.labels == NO_LABEL)):
        rows = rows[rows.labels != NO_LABEL]
        notes.append(f"{name}: rows without a label, left out: {unlabelled:,}.")
    if not len(rows):
        raise Refusal(f"{labels.table.path}: no row has a label in {labels}")
    if gaps := int(np.isnan(rows.features).sum()):
        notes.append(f"{name}: missing cells, to be filled with the training rows' median: {gaps:,}.")
    return rows
