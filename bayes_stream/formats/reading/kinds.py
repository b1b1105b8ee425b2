"""What kind of file this is, by how it starts."""

import re

_KINDS = {
    "documents": re.compile(r"\s*(\[\s*([{\]]|$)|\{[ \t]*\n)"),  # an array, or indented objects
    "jsonl": re.compile(r'\s*\{\s*["}]'),
    "fasttext": re.compile(r"\s*([^\n]* )?__label__"),
}
_FOREIGN = {
    re.compile(start, re.IGNORECASE): kind
    for start, kind in {
        "PK\x03\x04": "a zip archive; unpack it, or if it is a workbook name it .xlsx",
        "%PDF-": "a PDF, which has no records",
        r"(\s*%[^\n]*\n)*\s*@relation\s": "an ARFF file; save it as CSV",
        ".{2,4}\x11.{1,4}\x1a": "an old or encrypted Office file; save it as .xlsx or CSV",
        "SQLite format 3": "an SQLite database; export a table as CSV",
        r"\s*<(\?xml|!doctype|html)": "XML or HTML; save it as CSV or JSON",
        r"(?s:.{200,257})ustar\0": "a tar archive; unpack it",
        ".PNG\n|GIF8[79]a|.{4}\0.(JFIF|Exif)": "a picture",
        "ARROW1": "an Arrow file; save it as Parquet",
        r"(..?)?([^\0]\0){4}|(..?)?(\0[^\0]){4}": "not UTF-8 text; try --encoding utf-16",
        r"(?s:([^\0]{0,64}\0){4})": "binary, and of no format that can be read",
    }.items()
}


def foreign_kind(opening: str) -> str | None:
    return next((kind for start, kind in _FOREIGN.items() if start.match(opening)), None)


def kind_of_text(opening: str) -> str:
    return next((kind for kind, start in _KINDS.items() if start.match(opening)), "csv")
