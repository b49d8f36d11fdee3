"""The default mail as HTML and as plain text.

Mail programs drop style sheets, so styles stand in the tags, and one layout serves a phone and a desk.
"""

from collections.abc import Sequence
from html import escape

from ferrybus.monitor.wording import Banner, Entry, Wording

# Text and background.
_COLOURS = {
    "error": ("#a4161a", "#fdf0ef"),
    "warning": ("#7d4e00", "#fff6e0"),
    "info": ("#1c4f8c", "#eef4fc"),
    "quiet": ("#59636e", "#f3f4f6"),
    "good": ("#1a6b33", "#edf8f0"),
}
_PAGE = (
    "max-width:720px;margin:0 auto;padding:12px;color:#1f2328;background:#fff;overflow-wrap:anywhere;"
    "word-break:break-word;font:16px/1.4 -apple-system,'Segoe UI',Roboto,Helvetica,Arial,sans-serif"
)
_CODE = (
    "margin-top:8px;padding:6px 8px;background:#f3f4f6;border:1px solid #dde0e4;border-radius:4px;"
    "font:13px/1.4 Menlo,Consolas,monospace;-webkit-user-select:all;user-select:all"
)
_QUIET = "color:#59636e;font-size:13px"
_CELL = "padding:10px 8px 0 0;border-top:1px solid #dde0e4;vertical-align:top"


def as_html(wording: Wording, notes: Sequence[str]) -> str:
    heading = f'<th align="left" style="{_QUIET};padding:10px 0 4px;font-weight:normal"'
    table = (
        '<table width="100%" style="border-collapse:collapse;table-layout:fixed;font-size:15px">\n'
        f'<tr>{heading} width="72">When</th>{heading}>What happened</th></tr>\n'
        f"{''.join(map(_row, wording.entries))}</table>\n"
    )
    return (
        '<!DOCTYPE html>\n<html lang="en"><head><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width,initial-scale=1">'
        f'<title>{escape(wording.subject)}</title></head>\n<body style="margin:0"><div style="{_PAGE}">\n'
        f"{''.join(map(_banner, wording.banners))}{notes_as_html(notes)}{table if wording.entries else ''}"
        f'<p style="{_QUIET}">{escape(wording.footer)}</p>\n</div></body></html>\n'
    )


def notes_as_html(notes: Sequence[str]) -> str:
    return "".join(f'<p style="margin:8px 0;font-size:14px">{escape(note)}</p>\n' for note in notes)


def as_text(wording: Wording, notes: Sequence[str]) -> str:
    blocks = [[each.title, each.detail, *_ways_in(each)] for each in wording.banners]
    blocks += [[note] for note in notes]
    for each in wording.entries:
        blocks.append(
            [
                " | ".join(filter(None, [each.label, each.when, each.times, each.origin])),
                each.files and f"  File: {each.files}",
                *(f"  > {line}" for line in each.cause.splitlines()),  # so that none can pass for one of ours
                *_ways_in(each),
            ]
        )
    return "\n\n".join("\n".join(filter(None, block)) for block in [*blocks, [wording.footer]]) + "\n"


def _ways_in(item: Banner | Entry) -> list[str]:
    return [f"  {each}" for each in (item.link, item.command) if each]


def _banner(banner: Banner) -> str:
    ink, paper = _COLOURS[banner.tone]
    return (
        f'<div style="margin-bottom:8px;padding:12px;background:{paper};border-left:5px solid {ink}">'
        + _block(banner.title, f"color:{ink};font-size:20px;font-weight:bold;line-height:1.25")
        + _block(banner.detail, "margin-top:4px")
        + _anchor(banner.link)
        + _block(banner.command, _CODE.replace("#f3f4f6", "#fff"))
        + "</div>\n"
    )


def _row(entry: Entry) -> str:
    return (
        f'<tr><td style="{_CELL}">'
        + _block(
            entry.label, f"color:{_COLOURS[entry.tone][0]};font-weight:bold;font-size:13px;line-height:21px"
        )
        + _block(entry.when, _QUIET)
        + _block(entry.times, _QUIET)
        + f'</td><td style="{_CELL};padding-right:0">'
        + _block(entry.origin, "color:#59636e")
        + _block(entry.files, "font-weight:bold")
        + _block(entry.cause, "white-space:pre-wrap")
        + '</td></tr>\n<tr><td colspan="2" style="padding:0 0 12px">'
        + _anchor(entry.link)
        + _block(entry.command, _CODE)
        + "</td></tr>\n"
    )


def _anchor(link: str) -> str:
    return (
        f'<div style="margin-top:8px"><a href="{escape(link)}">Open it in the console</a></div>'
        if link
        else ""
    )


def _block(text: str, style: str) -> str:
    return f'<div style="{style}">{escape(text)}</div>' if text else ""
