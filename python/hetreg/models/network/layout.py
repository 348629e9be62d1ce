"""Dividing the cells into fields of view or tiles, each with its region."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from hetreg._util.arrays import Floats, Integers
from hetreg.data.account import Account
from hetreg.errors import InputError, counted, listing, option
from hetreg.models.network.cells import Cells, Labels
from hetreg.models.network.result import Fields
from hetreg.serving import frames
from hetreg.serving.labels import label_key, label_text
from hetreg.serving.schema import is_frame

MOST_TILE_CELLS = 1060
"""Halving what is larger gives tiles of 530 to 1,060 cells, whose geometric middle is 750."""
MOST_FIELDS = 4000
"""Borrowing holds matrices of fields by fields."""
MOST_OVERLAP = 0.5
"""Of two fields' joint area. Neighbouring fields of one scan share a tenth at most."""
LEAST_DISTINCT_PLACES = 0.75
"""Two sections of spots on one grid have about half as many places as cells."""
_PIECE_OF_TISSUE = re.compile(r"(fov|slide|section|sample|library)([_ .]?(id|name))?", re.IGNORECASE)
WHOLE_TISSUE = "all"
NO_REGION = "unassigned"


def listed_regions(table: Any, fov: str | None, slide: str | None) -> dict[str, str]:
    """A mapping or a table of the regions of fields or slides, as plain text. A slide's field is called "slide/fov"."""
    if fov is None and slide is None:
        raise InputError(f"regions by field of view need the column of those fields; name it with {option('fov')}")
    if isinstance(table, Mapping):
        rows = list(table.items())
    elif is_frame(table):
        frame = frames.to_polars(table)
        spelled = {name.casefold(): name for name in frame.columns}
        keys = [spelled[slide.casefold()]] if slide and slide.casefold() in spelled else []
        if fov and (field_key := spelled.get(fov.casefold(), spelled.get("fov"))):
            keys.append(field_key)
        keys = keys or [str(fov or slide)]
        others = frames.without(frame, keys, "the table of regions").columns
        name = others[0] if len(others) == 1 else spelled.get("region", "region")
        rows = [(tuple(row[:-1]), row[-1]) for row in frames.pick(frame, [*keys, name], "the table of regions").rows()]
    else:
        raise InputError(f"region must be a column's name, or a mapping or table by field or slide, not {table!r}")
    regions: dict[str, str] = {}
    for key, value in rows:
        field = "/".join(str(label_text(part)) for part in (key if isinstance(key, tuple) else [key]))
        if (region := label_text(value)) is not None and label_key(regions.setdefault(field, region)) != label_key(
            region
        ):
            raise InputError(f"{field!r} is given two regions, {regions[field]!r} and {region!r}; keep one")
    return regions


def rows_by_slide(cells: Cells, slide: Labels | None) -> list[Integers]:
    rows = np.flatnonzero(cells.used)
    if slide is None:
        return [rows]
    ends = np.bincount(slide.codes[rows], minlength=len(slide.names)).cumsum()
    return np.split(rows[np.argsort(slide.codes[rows], kind="stable")], ends[:-1])


def divide(
    cells: Cells, x: Floats, y: Floats, fov: Labels | None, slide: Labels | None, region: Labels | dict[str, str] | None
) -> tuple[Fields, list[Integers]]:
    """The fields, and the rows of each."""
    rows = np.flatnonzero(cells.used)
    slides = slide or Labels(np.zeros(len(x), np.int64), [""])
    if fov is None:
        parts = _grouped(rows, slides, region if isinstance(region, Labels) else slides)
        members = [tile for part in parts for tile in _tiles(part, x, y)]
        names = bare_names = [f"tile {number + 1}" for number in range(len(members))]
    else:
        members = _grouped(rows, slides, fov)
        names = bare_names = [fov.names[fov.codes[field[0]]] for field in members]
    if len(members) > MOST_FIELDS:
        raise InputError(
            f"there are {len(members):,} fields of view and the limit is {MOST_FIELDS:,}; "
            f"check that {option('fov')} names the fields, or fit one slide at a time"
        )
    on_slide = slides.codes[[field[0] for field in members]]
    if slide is not None:
        names = [f"{slide.names[code]}/{name}" for code, name in zip(on_slide, names, strict=True)]

    aliases = [[name, bare, slides.names[code]] for name, bare, code in zip(names, bare_names, on_slide, strict=True)]
    if region is None:
        regions = [WHOLE_TISSUE] * len(members)
    elif isinstance(region, Labels):
        regions = _commonest_regions(region, members, names, cells.account)
    else:
        regions = _looked_up(region, aliases)
    if unassigned := [name for name, region in zip(names, regions, strict=True) if region == NO_REGION]:
        cells.account.notes.append(f"Put {_fields(unassigned)} in the region {NO_REGION!r}.")

    boxes = _boxes(members, x, y)
    fields = Fields(
        names, regions, np.array([len(field) for field in members], np.int64), boxes, on_slide, slides.names
    )
    if fov is None:
        _refuse_stacked_pieces(cells, x, y, slides)
    else:
        _refuse_overlapping_fields(fields)
    return fields, members


def _fields(names: list[str]) -> str:
    return f"{counted(len(names), 'field')} ({listing(names)})"


def _grouped(rows: Integers, outer: Labels, inner: Labels) -> list[Integers]:
    keys = outer.codes[rows] * (len(inner.names) + 1) + inner.codes[rows] + 1
    order = np.argsort(keys, kind="stable")
    return np.split(rows[order], np.flatnonzero(np.diff(keys[order])) + 1)


def _tiles(rows: Integers, x: Floats, y: Floats) -> list[Integers]:
    """Halves at the median of the longer side, again and again."""
    if len(rows) <= MOST_TILE_CELLS:
        return [np.sort(rows)]
    # The margin keeps rounding, and so the coordinates' units, from deciding how a square is cut.
    along, across = (x, y) if np.ptp(x[rows]) >= (1 - 1e-6) * np.ptp(y[rows]) else (y, x)
    halves = np.array_split(rows[np.lexsort((across[rows], along[rows]))], 2)
    return [tile for half in halves for tile in _tiles(half, x, y)]


def _commonest_regions(region: Labels, members: list[Integers], names: list[str], account: Account) -> list[str]:
    tallies = [np.bincount(region.codes[field] + 1, minlength=2)[1:] for field in members]
    if mixed := [name for name, tally in zip(names, tallies, strict=True) if np.count_nonzero(tally) > 1]:
        account.notes.append(
            f"Gave {_fields(mixed)} with cells of several regions the commonest one; "
            "without fields of view, tiles follow the regions' borders."
        )
    return [region.names[tally.argmax()] if tally.any() else NO_REGION for tally in tallies]


def _looked_up(listed: dict[str, str], aliases: list[list[str]]) -> list[str]:
    """Each field's region, under the first of its names that is listed."""
    spelling = {label_key(region): region for region in reversed(listed.values())}
    region_of = {label_key(field): spelling[label_key(region)] for field, region in listed.items()}
    found = ([region_of[key] for key in map(label_key, names) if key in region_of] for names in aliases)
    regions = [next(iter(each), NO_REGION) for each in found]
    if set(regions) == {NO_REGION}:
        raise InputError(
            f"the regions are for {listing(listed)}, but the fields are {listing(names[0] for names in aliases)}"
        )
    return regions


def _boxes(members: list[Integers], x: Floats, y: Floats) -> Floats:
    return np.array([[x[rows].min(), y[rows].min(), x[rows].max(), y[rows].max()] for rows in members])


def _first_overlap(boxes: Floats, slides: Integers) -> tuple[int, int] | None:
    """Two boxes that lie on top of each other on one slide."""
    low, high = boxes[:, :2], boxes[:, 2:]
    areas = (high - low).prod(axis=1)
    for one in range(len(boxes)):
        shared = (np.minimum(high[:one], high[one]) - np.maximum(low[:one], low[one])).clip(0).prod(axis=1)
        stacked = (shared > MOST_OVERLAP * (areas[:one] + areas[one] - shared)) & (slides[:one] == slides[one])
        if stacked.any():
            return int(stacked.argmax()), one
    return None


def _refuse_overlapping_fields(fields: Fields) -> None:
    if overlap := _first_overlap(fields.boxes, fields.slides):
        raise InputError(
            f"the fields of view {listing(fields.names[field] for field in overlap)} overlap. If the coordinates are "
            f"local to each field, give the slide's with {option('coords')}; if the fields are on several slides or "
            f"sections, name that column with {option('slide')}"
        )


def _refuse_stacked_pieces(cells: Cells, x: Floats, y: Floats, slides: Labels) -> None:
    """Tiles would mix sections that share their coordinates, so look for a column that gives those away."""
    rows = np.flatnonzero(cells.used)
    for name in filter(_PIECE_OF_TISSUE.fullmatch, cells.frame.columns):
        pieces = Labels(*frames.encode_labels(cells.frame.get_column(name))[:2])
        members = _grouped(rows[pieces.codes[rows] >= 0], slides, pieces)
        if 1 < len(members) <= MOST_FIELDS and _first_overlap(
            _boxes(members, x, y), slides.codes[[part[0] for part in members]]
        ):
            raise InputError(
                f"cells of different {name!r} overlap, so tiles would mix them. If they are separate pieces of tissue, "
                f"set {option('slide', name)}; if not, give the slide's coordinates with {option('coords')}"
            )
    places = frames.to_polars({"x": x[rows], "y": y[rows], "slide": slides.codes[rows]}).n_unique()
    if places < LEAST_DISTINCT_PLACES * len(rows):
        raise InputError(
            f"{len(rows):,} cells lie at only {counted(places, 'place')}. If they are on several slides or sections, "
            f"name that column with {option('slide')}; if not, check {option('coords')}"
        )
