"""How a training file was laid out, so that other files can be read in the same way."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import BaseModel, ValidationError

from labctl.data.columns import LABEL_NAMES
from labctl.data.images import image_rows, pixel_names
from labctl.data.labels import class_key
from labctl.data.records import Records, read_records
from labctl.tables import Column, Table
from labctl.tables.numerals import TEXT_GAPS
from labctl.tables.table import listing, name_key
from labctl_drivers.arrays import Floats
from labctl_drivers.errors import Refusal

VERSION = 1


class Feature(BaseModel):
    column: int
    unit: str = ""  # if it was typed beside the numbers
    categories: list[str] | None = None  # for a column of words

    @property
    def shown(self) -> list[str]:
        """The categories that get an input of their own. Of two, one is enough."""
        categories = self.categories or []
        return categories[1:] if len(categories) == 2 else categories


class ImageSizes(BaseModel):
    read: tuple[int, int]
    used: tuple[int, int]


class Schema(BaseModel):
    version: int = VERSION
    columns: list[str] = []  # all of the training file's
    header: bool = False
    label: int | None = None
    classes: list[str] = []  # as the label column spells them
    features: list[Feature] = []  # none if the file held a stack of images
    image: ImageSizes | None = None

    @property
    def feature_names(self) -> tuple[str, ...]:
        if self.image:
            return pixel_names(self.image.used)
        return tuple(
            self.columns[feature.column] + suffix
            for feature in self.features
            for suffix in [f"={category}" for category in feature.shown] or [""]
        )


def read_features(path: str | Path, schema: Mapping[str, Any]) -> Floats:
    """A file's rows as the unscaled features of the data set that `schema` came from."""
    if schema.get("version") != VERSION:
        raise Refusal(f"the run's data schema has version {schema.get('version')}; labctl reads {VERSION}")
    try:
        layout = Schema.model_validate(schema)
    except ValidationError as error:
        raise Refusal(f"the run's data schema is corrupt: {error}") from error
    parts = read_records(Path(path))
    if len(parts) > 1:
        raise Refusal(
            f"{path} holds several parts ({listing(parts)}). Save the rows to predict by themselves."
        )
    return extract(parts["train"], layout)[0]


def extract(records: Records, schema: Schema) -> tuple[Floats, Column | None]:
    """The features, and the label column if there is one."""
    table = records.table
    if records.images is not None:
        if not schema.image:
            if records.images[0].size != len(schema.feature_names):
                raise Refusal(f"{table.path} holds images, but the training data were not images")
            return records.images.reshape(len(table), -1).astype(float), records.label
        return image_rows(records.images, schema.image.used), records.label
    if schema.image and not schema.features:
        return _images_from_table(records, schema.image)
    matcher = _match_by_name if schema.header and table.has_header else _match_by_position
    columns = matcher(table, schema)
    label = None if schema.label is None else columns.get(schema.label)
    return encode(schema, columns), label


def encode(schema: Schema, columns: Mapping[int, Column]) -> Floats:
    parts: list[Floats] = []
    for feature in schema.features:
        column = columns[feature.column]
        if feature.categories is None:
            parts.append(column.numbers())
            if feature.unit and column.parsed.unit not in ("", feature.unit):
                raise Refusal(
                    f"{column.table.path}, {column} is in {column.parsed.unit}, but was in {feature.unit} "
                    "in the training file"
                )
            continue
        texts, codes = column.distinct()
        words = [text.casefold() for text in texts]
        for code, text in enumerate(texts):
            if text not in TEXT_GAPS and words[code] not in feature.categories:
                raise Refusal(
                    f"{column.table.place(int(np.argmax(codes == code)))}, {column}: {text!r} is not in the "
                    f"training file, which has {listing(feature.categories)}. Leave the cell empty for a gap."
                )
        gaps = [text in TEXT_GAPS for text in texts]
        parts += [np.where(gaps, np.nan, np.array(words) == word)[codes] for word in feature.shown]
    rows = np.column_stack(parts)
    return image_rows(rows.reshape(-1, *schema.image.read), schema.image.used) if schema.image else rows


def _match_by_name(table: Table, schema: Schema) -> dict[int, Column]:
    matched = {}
    for position, name in enumerate(schema.columns):
        found, twins = table.named(name), schema.columns.count(name)
        if len(found) == twins:
            matched[position] = found[schema.columns[:position].count(name)]
    missing = [schema.columns[f.column] for f in schema.features if f.column not in matched]
    if missing:
        raise Refusal(
            f"{table.path} must have each column that was trained on, once. Missing or repeated: "
            f"{listing(missing)}. It has: {listing(column.name for column in table.columns)}."
        )
    return matched


def _match_by_position(table: Table, schema: Schema) -> dict[int, Column]:
    """The training file's order, with or without its label and the columns that were left out."""
    features = {feature.column for feature in schema.features}
    everything = set(range(len(schema.columns)))
    label = everything & {schema.label}
    layouts = {tuple(sorted(s)) for s in (everything, everything - label, features | label, features)}
    fitting = [
        dict(zip(layout, table.columns, strict=True))
        for layout in layouts
        if len(layout) == len(table.columns)
    ]
    labelled = [c for c in fitting if schema.label in c and _holds(c[schema.label], schema.classes)]
    categories = {word for feature in schema.features for word in feature.categories or ()}
    if labelled and all(class_key(name)[0] and name.casefold() not in categories for name in schema.classes):
        return labelled[0]  # no feature could pass for these words
    fitting = labelled + [columns for columns in fitting if schema.label not in columns]
    if len(fitting) == 1:
        return fitting[0]
    advice = "Add a header with the columns' names" if schema.header else "Lay it out like the training file"
    place = "" if schema.label is None else f", with the label in column {schema.label + 1}"
    raise Refusal(
        f"{table.path}: cannot tell which of its {len(table.columns)} columns are the {len(features)} that "
        f"were trained on. The training file had {len(everything)}{place}. "
        f"{advice}, or give the features alone."
    )


def _holds(column: Column, classes: Sequence[str]) -> bool:
    """Whether most of a column's cells are classes or gaps."""
    keys = {class_key(name) for name in classes}
    texts, codes = column.distinct()
    return bool(
        np.array([text in TEXT_GAPS or class_key(text) in keys for text in texts])[codes].mean() > 0.5
    )


def _images_from_table(records: Records, sizes: ImageSizes) -> tuple[Floats, Column | None]:
    """One image a row, at the size that was read or the size that was used."""
    table = records.table
    label = records.label or next((c for c in table.columns if name_key(c.header) in LABEL_NAMES), None)
    pixels = [column for column in table.columns if column is not label]
    for shape in (sizes.read, sizes.used):
        if len(pixels) == shape[0] * shape[1]:
            images = np.column_stack([column.numbers() for column in pixels]).reshape(-1, *shape)
            return image_rows(images, sizes.used), label
    raise Refusal(
        f"{table.path} has {len(pixels)} columns, but a row should be one image of {sizes.read[0]}×"
        f"{sizes.read[1]} pixels. A column of labels needs the header 'label'."
    )
