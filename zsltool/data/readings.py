"""How each column of a class table was read, in words that its author can verify."""

from collections.abc import Sequence

from zsltool.data.columns import OTHER_NAME, Column
from zsltool.data.problems import short_list


def column_readings(encoding: Sequence[Column]) -> list[dict[str, str]]:
    """The `name`, `kind` and `reading` of each column."""
    return [
        {
            "name": column["column"],
            "kind": "number" if column["kind"] in ("strength", "measure") else column["kind"],
            "reading": _reading(column),
        }
        for column in encoding
        if column["kind"] != "constant"
    ]


def other_names(encoding: Sequence[Column], name: str) -> dict[str, str]:
    """What else the table calls this class, by column."""
    return {column["column"]: column["names"][name] for column in encoding if name in column.get("names", ())}


def _reading(column: Column) -> str:
    match column["kind"]:
        case "class":
            return "the classes' names"
        case "ignored":
            return column["reason"] + (", shown in predictions" if column["reason"] == OTHER_NAME else "")
        case "category":
            return short_list(column["values"], 10) + ("; a blank is none" if "blank" in column else "")
        case "flag":
            return "yes is 1, partly 0.5, no 0" + ("; a blank is no" if "blank" in column else "")
        case "vector":
            return "one vector, as given"
        case "text":
            return f"embedded by {column.get('encoder', 'a sentence encoder')}"
        case "strength":
            return f"on one scale with others, up to {column['scale']:g}"
    if "grades" in column:
        return " < ".join(column["order"])
    span = " to ".join(f"{end:,.10g}" if abs(end) >= 1000 else f"{end:.4g}" for end in column.get("span", ()))
    return f"{span} {column.get('unit', '')}".strip() + (", on a log scale" if "log_floor" in column else "")
