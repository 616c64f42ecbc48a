"""The report as one page that works offline."""

from jinja2 import Template

from .model import Report

_PAGE = """<!doctype html>
<meta charset="utf-8"><title>IntFedSV report</title>
<svg viewBox="0 0 800 {{ 30 * clients|length }}" width="800" font-family="sans-serif">
<line x1="{{ x(0) }}" x2="{{ x(0) }}" y2="100%" stroke="gray"/>
{% for client in clients %}<g transform="translate(0 {{ 30 * loop.index0 + 15 }})">
<text y="5">{{ client.name }}</text>
<line x1="{{ x(client.lower) }}" x2="{{ x(client.upper) }}" stroke="steelblue" stroke-width="10"/>
<circle cx="{{ x(client.midpoint) }}" r="6"/></g>{% endfor %}
</svg>
"""


def standalone_page(report: Report) -> str:
    reach = max([1e-9, *(max(-client.lower, client.upper) for client in report.clients)])
    return Template(_PAGE, autoescape=True).render(
        clients=report.clients, x=lambda value: 480 + 300 * value / reach
    )
