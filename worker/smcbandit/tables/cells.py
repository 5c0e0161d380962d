"""What a cell's text means, in SQL. A macro never guesses: what it cannot read is NULL."""

from typing import NamedTuple

MACROS = r"""
CREATE MACRO tidy(x) AS trim(x, ' ' || chr(9) || chr(160) || chr(8239) || chr(65279));
CREATE MACRO is_missing(x) AS
    lower(x) IN ('', 'na', 'n/a', '#n/a', 'nan', 'null', 'none', '-', '--', '\n');
CREATE MACRO is_total(x) AS regexp_matches(x, '(?i)^(grand |sub[- ]?)?(totals?|sum|summe|gesamt'
    || '|gesamtergebnis|totale|totaal|total général|итого|всего|合計|合计|总计|총계)( ?:.*)?$');

CREATE MACRO has_one_group(x, mark) AS regexp_matches(x, '^\D*[1-9]\d{0,2}' || mark || '\d{3}\D*$');
CREATE MACRO ungrouped(x) AS CASE
    WHEN regexp_full_match(x, '[+-]?[1-9]\d{0,2}((,\d{3})+\.\d+|(,\d{3}){2,})')
        THEN replace(x, ',', '')
    WHEN regexp_full_match(x, '[+-]?[1-9]\d{0,2}((\.\d{3})+,\d+|(\.\d{3}){2,})')
        THEN replace(x, '.', '')
    WHEN regexp_full_match(x, '[+-]?[1-9]\d{0,2}([\pZ''’]\d{3})+([.,]\d+)?')
        THEN regexp_replace(x, '[\pZ''’]', '', 'g')
    WHEN NOT has_one_group(x, ',') THEN x END;
CREATE MACRO bare(x) AS replace(regexp_replace(x, '\pZ?[\p{Sc}%]\pZ?', ''), '−', '-');
CREATE MACRO finite(number) AS CASE WHEN abs(number) < 1e100 THEN number END;
CREATE MACRO as_number(x) AS finite(coalesce(
    try_cast(x AS DOUBLE),
    try_cast(replace(ungrouped(bare(x)), ',', '.') AS DOUBLE) / if(ends_with(x, '%'), 100, 1)));

CREATE MACRO as_truth(x) AS CASE
    WHEN x = '0' THEN 0
    WHEN regexp_full_match(x, '(?i)1([.,]0+)?|t|true|y|yes') THEN 1
    WHEN regexp_full_match(x, '(?i)-?0([.,]0+)?|f|false|n|no') OR is_missing(x) THEN 0 END;
CREATE MACRO within(number, low, high) AS CASE WHEN number BETWEEN low AND high THEN number END;
CREATE MACRO whole(number) AS CASE WHEN number = floor(number) THEN number END;
CREATE MACRO as_count(x) AS CASE
    WHEN is_missing(x) THEN 0
    WHEN has_one_group(x, ',') THEN try_cast(replace(x, ',', '') AS UINTEGER)
    WHEN NOT has_one_group(x, '\.') THEN whole(within(as_number(x), 0, 1e12)) END;
"""  # noqa: RUF001

_AMBIGUOUS = "may be a decimal or thousands; save numbers with no separator of thousands"


class Kind(NamedTuple):
    """`{0}` stands for the cell. Each message reads on from the cell's value."""

    value: str
    rule: str  # for a cell that has no value
    causes: tuple[tuple[str, str], ...] = ()  # likelier ones, each after its condition
    may_be_missing: bool = False


_ONE_COMMA = "has_one_group({0}, ',')", _AMBIGUOUS
_NEGATIVE = "as_number({0}) < 0", "is negative. If it is a cost, name the column with --cost"

NAME = Kind("nullif({0}, '')", "is empty")
TRUTH = Kind(
    "as_truth({0})",
    "must be 0 or 1, true or false, or yes or no: one row is one impression. For values, use "
    "--value; for totals, --impressions",
    (_NEGATIVE,),
)
NUMBER = Kind("as_number({0})", "is not a plain, finite number", (_ONE_COMMA,), may_be_missing=True)
AMOUNT = Kind(
    "if(is_missing({0}), 0, within(coalesce(as_number({0}), as_truth({0})), 0, 1e15))",
    "must be a number from 0 to 1e15",
    (_ONE_COMMA, _NEGATIVE),
)
PROBABILITY = Kind(
    "if({0} = '1,000', 1, within(as_number({0}), 1e-12, 1))", "must be above 0 and at most 1"
)
COUNT = Kind(
    "as_count({0})",
    "must be a whole number, 0 or more",
    ((r"has_one_group({0}, '\.')", _AMBIGUOUS),),
)
