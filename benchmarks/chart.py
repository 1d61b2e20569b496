"""Grouped horizontal bars, as SVG."""

from html import escape

COLOURS = ("#0b7285", "#adb5bd", "#6c757d")
LEFT, LONGEST, BAR = 150, 520, 16


def bars(title, groups):
    """`groups` has, for each row's name, a value for each series."""
    series = list(dict.fromkeys(name for values in groups.values() for name in values))
    top = max(value for values in groups.values() for value in values.values()) or 1
    parts, y = [f'<text x="10" y="22" font-weight="bold">{escape(title)}</text>'], 60
    for number, name in enumerate(series):
        x = LEFT + 170 * number
        parts.append(f'<rect x="{x}" y="34" width="12" height="12" fill="{COLOURS[number]}"/>')
        parts.append(f'<text x="{x + 18}" y="45">{escape(name)}</text>')
    for row, values in groups.items():
        parts.append(
            f'<text x="{LEFT - 10}" y="{y + BAR * len(values) / 2 + 4}" text-anchor="end">{escape(row)}</text>'
        )
        for name, value in values.items():
            width, colour = max(LONGEST * value / top, 1), COLOURS[series.index(name)]
            parts.append(f'<rect x="{LEFT}" y="{y}" width="{width:.0f}" height="{BAR - 2}" fill="{colour}"/>')
            parts.append(f'<text x="{LEFT + width + 6:.0f}" y="{y + 12}">{value:,.0f}</text>')
            y += BAR
        y += 10
    head = f'<svg xmlns="http://www.w3.org/2000/svg" width="740" height="{y}" font-family="sans-serif" font-size="13">'
    return "\n".join([head, '<rect width="100%" height="100%" fill="white"/>', *parts, "</svg>\n"])
