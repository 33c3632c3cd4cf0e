"""Loads one sheet of an Excel or OpenDocument workbook, by writing its cells as CSV."""

import csv
import re
import zipfile
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

from recommender.errors import InvalidInput, quoted
from recommender.files import delimited, formats
from recommender.files.delimited import HEADER_WITHIN_LINES, Header
from recommender.files.source import Load, Source, check_width, only_sheet, require

if TYPE_CHECKING:
    from python_calamine import CalamineSheet, CalamineWorkbook

UNPACKED_BYTES = 512 * 2**20
MOST_CELLS = 20_000_000  # of a sheet, from its first cell to its last and counting the empty ones
_THOUSANDS = re.compile(r"\s*[-+]?\d{1,3}\.\d{3}\s*")  # ambiguous as text, though never as a stored number

Merge = tuple[tuple[int, int], tuple[int, int]]  # the row and column of its first cell and its last, from 0


def load(file: Load) -> Source:
    """Load the sheet that the options name, or else the only visible one that has the required columns."""
    from python_calamine import CalamineError, PasswordError, load_workbook

    path = formats.copy(file.path, file.copy.with_name("workbook"), None)
    try:
        _check_size(path)
        with load_workbook(path) as workbook:
            sheet, merges, header = _find_sheet(workbook, file)
    except PasswordError:
        raise InvalidInput("has a password; save the workbook without one") from None
    except (CalamineError, zipfile.BadZipFile) as error:
        raise InvalidInput(f"cannot be read as a workbook ({error}). If it is text, pass --format csv") from None
    rows = _rows(sheet, [one for one in merges if one[0][0] >= header.last])
    mark, typed_points = file.options.decimal or ".", False
    with file.copy.open("w", encoding="utf-8", newline="") as text:
        writer = csv.writer(text, lineterminator="\n")
        writer.writerow(" ".join(name.split()) for name in header.names)
        for row in islice(rows, header.last, None):
            writer.writerow([_text(cell, mark) for cell in row])
            typed_points |= any(type(cell) is str and _THOUSANDS.fullmatch(cell) for cell in row)
    source = delimited.load_rows(file, header._replace(first=1, last=1), quoting=True)

    def locate(record: int) -> str:
        return f"sheet {quoted(sheet.name)}, row {header.last + record + 1}"

    return replace(source, locate=locate, thousands_points=typed_points)


def _check_size(path: Path) -> None:
    size = path.stat().st_size
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            size = sum(part.file_size for part in archive.infolist())
    if size > UNPACKED_BYTES:
        raise InvalidInput(f"is over {UNPACKED_BYTES // 2**20} MiB when unpacked; save the sheet as CSV")


def _find_sheet(workbook: "CalamineWorkbook", file: Load) -> tuple["CalamineSheet", list[Merge], Header]:
    """Return the sheet to load, its merged cells and its header."""
    from python_calamine import SheetTypeEnum, SheetVisibleEnum

    sheets = [one for one in workbook.sheets_metadata if one.typ == SheetTypeEnum.WorkSheet]
    names = [one.name for one in sheets if one.visible == SheetVisibleEnum.Visible]
    if (wanted := file.options.sheet) is not None:
        names = [one.name for one in sheets if one.name.strip().casefold() == wanted.strip().casefold()]
        if not names:
            raise InvalidInput(f"has no sheet {quoted(wanted)}, only {', '.join(quoted(one.name) for one in sheets)}")
    tried, found = list[Header](), {}
    for name in names:
        sheet, merges = _open_sheet(workbook, name)
        if sheet.height * sheet.width > MOST_CELLS:
            raise InvalidInput(f"sheet {quoted(name)} spans more than {MOST_CELLS:,} cells; save it as CSV")
        top = ([_text(cell, ".") for cell in row] for row in islice(_rows(sheet, []), HEADER_WITHIN_LINES))
        rows = [Header(number, number, ",", cells) for number, cells in enumerate(top, 1) if "".join(cells).strip()]
        if rows and not file.missing((header := delimited.best_header(rows, file.missing)).names):
            found[name] = sheet, merges, header
        tried += rows
    if not found:  # the error then lists the columns of the nearest header
        require(delimited.best_header(tried, file.missing).names, file.missing)
    sheet, merges, header = found[only_sheet(list(found), "sheets")]
    check_width(sheet.width)
    return sheet, merges, header


def _open_sheet(workbook: "CalamineWorkbook", name: str) -> tuple["CalamineSheet", list[Merge]]:
    """Return a sheet and its merged cells, which the library cannot tell for OpenDocument."""
    from python_calamine import MergedCellsNotSupported

    try:
        sheet = workbook.get_sheet_by_name(name, load_merged_cells=True)
        return sheet, sheet.merged_cell_ranges
    except MergedCellsNotSupported:
        return workbook.get_sheet_by_name(name, load_merged_cells=False), []


def _rows(sheet: "CalamineSheet", merges: list[Merge]) -> Iterator[list[Any]]:
    """Yield a sheet's rows, from its very first. A cell that is merged downwards counts in each of its rows."""
    left = sheet.start[1] if sheet.start else 0
    starting = defaultdict[int, list[tuple[int, int]]](list)
    for (top, column), (bottom, _) in merges:
        if 0 <= column - left < sheet.width:
            starting[top].append((column - left, bottom))
    carried: list[tuple[int, int, Any]] = []
    rows: Iterator[list[Any]] = sheet.iter_rows(preserve_errors=True)
    for index, cells in enumerate(rows):
        carried = [one for one in carried if one[1] >= index]
        for column, _, cell in carried:
            cells[column] = cell
        carried += [(column, bottom, cells[column]) for column, bottom in starting.get(index, ())]
        yield cells


def _text(cell: Any, mark: str) -> str:
    """Return a cell as CSV would have it. A number gets the decimal mark that the user named for those in text."""
    match cell:
        case str():
            return cell.replace("\r\n", "\n").replace("\r", "\n")
        case bool():
            return "true" if cell else "false"
        case float() if abs(cell) >= 1e15:  # a spreadsheet keeps 15 digits, so as an id this is seen to be rounded
            return f"{cell:.14e}".replace(".", mark)
        case float():
            return str(int(cell)) if cell.is_integer() else repr(cell).replace(".", mark)
    return str(getattr(cell, "value", cell))  # an error such as #N/A has its text as `value`
