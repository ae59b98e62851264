"""What words, web addresses, numbers and placeholders look like. The patterns need `regex.V1`."""

from wordlab.research.data.text.tokens import UNSPACED

LETTER = rf"[[\p{{L}}\p{{M}}\p{{N}}]--[{UNSPACED}]]"
"""Of a word that ends at a space or a mark."""

_IN_URL = r'[[\p{L}\p{M}\p{N}!-~]--[<>"()' + UNSPACED + "]]"
_PATH = rf"(?:{_IN_URL}|\({_IN_URL}*+\))+(?<![.,;:!?'\]])"
_HOST = r"(?:[a-z0-9-]++\.)+"
_ENDINGS = "com|org|net|edu|gov|info|io|ai|eu|uk|de|fr|es|it|nl|ch|ru|cn|jp"
ADDRESS = (
    rf"(?:[A-Za-z]++://|(?i:www)\.){_PATH}"
    rf"|(?<![A-Za-z0-9_.+-])(?:[A-Za-z0-9_.+-]*+@{LETTER}+(?:[._-]{LETTER}+)*"
    rf"|{_HOST}(?:[a-z]{{2,}}/{_PATH}|(?:{_ENDINGS})(?!{LETTER})))"
)

TAG = r"""</?(?:\d++|[A-Za-z][\w:.-]*+)(?:\s(?:"[^"]*+"|'[^']*+'|[^<>"'])*+)?/?>"""
MARKUP = rf"{TAG}|\\[nrt]|&(?:nbsp|ensp|emsp|thinsp|#160);"
"""What stands between words, and not for one."""

PRINTF = r"[-+#0]*+\d*+(?:\.[\d*]++)?(?:hh?|ll?|z)?[sSdiufFeEgGxXcprv@]"
"""What follows the `%` and the argument's name."""
PLACEHOLDER = (
    r"[$%#]?(?=\{(?:[{%]|\s?[^\s{}]*+\s?\}|\w++[,:]))"
    r"\{(?:[^{}]|\{(?:[^{}]|\{[^{}]*+\})*+\})*+\}"
    rf"|%%|%[A-Z_]{{2,}}+%|(?<!\d(?=%[a-z]\p{{L}}))%(?:\d++\$|\([\w.]++\))?{PRINTF}"
    rf"|(?<!{LETTER})\$[A-Za-z_][A-Za-z0-9_]*+"
    r"|&(?:[A-Za-z][A-Za-z0-9]++|#\d++|#[xX][0-9A-Fa-f]++);"
)
"""What a program replaces: `{name}`, `%1$s`, `$name` or `&amp;`, but not the end of `20%ig`."""

JOINER = r"[-–—~/⁄:×٫٬．_]|[eE^][-−+]?"
"""Between the parts of a range, a date, a time, a fraction or a power."""
_PART = r"(?:(?<![^\s(+−\p{Sc}-])\.)?(?:\d{1,3}(?:\p{Zs}\d{3}(?!\d))++|\d++)(?:[.,'’]\d++)*+"
_FRACTION = "[¼-¾⅐-⅞]"
_SIGN = r"(?P<sign>[-–+±－]|−\p{Zs}?)"
NUMBER = (
    rf"(?:(?<!{LETTER}|[.)\]}}%°\p{{Sc}}-]){_SIGN})?"
    rf"(?:(?P<unit>[%\p{{Sc}}])(?:{_SIGN}|(?<!%)\p{{Zs}})?)?"
    rf"(?P<body>{_PART}(?:(?:{JOINER}){_PART})*+(?:{_FRACTION}|⁻?[⁰¹²³⁴-⁹]++)?|{_FRACTION})"
    rf"(?:\p{{Zs}}?(?!{PLACEHOLDER})(?P<unit>[%％٪‰\p{{Sc}}]|°(?:[CF]\b)?)(?!\d))?"
    r"(?:(?<=[.,]\d\d)(?P<sign>[-−])(?![^\s.,;)]))?"
)

_HALF = r"\p{Zs}?(?P<half>(?!am [\p{Lu}\d])(?i:[ap]\.?\p{Zs}?m))(?!\p{L})"
CLOCK = (
    r"(?P<hour>[01]?\d|2[0-3])(?:(?::|\p{Zs}?h\p{Zs}?)(?P<minute>[0-5]\d)"
    rf"(?P<second>:[0-5]\d)?(?![.,]?\d|(?:{JOINER})\d)(?:{_HALF})?|(?:\.(?P<minute>[0-5]\d))?{_HALF})"
)
"""A time of day: `23:30`, `23 h 30` or `11 p.m.`, but not the German `12 am Montag`."""
