"""The renderer on its own. test_front_ends.py checks that each front end uses it."""

import base64
import io
import json
import random
import re

import PIL.Image
import pytest
from sandhost import Denial, Failure, File, Host, Result
from sandhost.rendering import MAX_CHARS, render, render_text

TABLE = {"month": ["Jan", "Feb"], "sales": [10, 32]}


def shown(*displays):
    return render(Result("ok", displays=list(displays))).text


def page(html):
    return {"text/html": html, "text/plain": "<IPython.core.display.HTML object>"}


def encoded(image, kind, **options):
    image.save(file := io.BytesIO(), kind, **options)
    return base64.b64encode(file.getvalue()).decode()


@pytest.mark.parametrize(
    ("html", "text"),
    [
        ("a<br>b<p>c  \n d</p>1 < 2", "a\nb\nc d\n1 < 2"),
        ("<ul><li>a<li><b>b</b>c</ul>", "- a\n- bc"),
        ("<pre>if a:\n    b</pre>", "if a:\n    b"),
        ("<STYLE>p {}</STYLE><!-- no -->x<sup>2</sup> &lt;", "x^2 <"),
        ('<a href="http://a.invalid">here</a>', "here (http://a.invalid)"),
        ('<iframe srcdoc="&lt;p&gt;in"></iframe>', "[iframe: in]"),
        ('<video src="a.mp4">No video support.</video>', "[video: a.mp4]"),
        (
            "<table><tr><td rowspan=2>a<td colspan=2>b|c<tr><td>1<td>2</table>after",
            "| a | b\\|c |  |\n|  | 1 | 2 |\nafter",
        ),
        ("<script>f()</script>", "[HTML with no text: <script>f()</script>]"),
    ],
)
def test_html(html, text):
    assert shown(page(html)) == text


@pytest.mark.parametrize(
    ("display", "text"),
    [
        ({"text/plain": "<Thing object at 0x1>"}, "<Thing object at 0x1>"),
        ({"text/plain": "Thing(1)", "text/html": "<b>More</b>"}, "More"),
        ({"text/plain": "\x1b[1ma\x1b[0m\nb", "text/html": "<pre>no</pre>"}, "a\nb"),
        ({"text/plain": "x**2", "text/latex": "$x^{2}$"}, "x**2\n$x^{2}$"),
        ({"text/plain": "Slider(3)", "application/vnd.jupyter.widget-view+json": {}}, "Slider(3)"),
        ({"text/plain": "<a.GeoJSON object>", "application/geo+json": {"a": 1}}, '{"a": 1}'),
        ({"text/plain": "<IPython.core.display.Markdown object>"}, "[an empty Markdown]"),
        ({"text/html": "<script>load()</script>"}, ""),
        ({"text/csv": "a,b"}, "a,b"),
        (
            {"application/vnd.plotly.v1+json": '{"data": [{"y": [NaN, 1]}]}'},
            "[plotly figure]\nscatter\n  y: nan, 1",
        ),
    ],
)
def test_the_best_form_of_a_display_is_chosen(display, text):
    assert shown(display) == text


def test_a_long_table_keeps_whole_rows_at_both_ends():
    rows = "".join(f"<tr><td>{n}</td><td>{n * n}</td></tr>" for n in range(100_000))
    lines = shown(page(f"<table><tr><th>n<th>square</tr>{rows}</table>")).split("\n")
    assert (lines[0], lines[-1]) == ("| n | square |", "| 99999 | 9999800001 |")
    assert [line for line in lines if line.count("|") != 3] == [
        line for line in lines if "..." in line
    ]


def test_a_plotly_figure_as_json_and_as_html():
    express, numpy = pytest.importorskip("plotly.express"), pytest.importorskip("numpy")
    figure = express.line(x=numpy.arange(1000), y=numpy.arange(1000) / -4, title="Fall")
    for display in (
        {"application/vnd.plotly.v1+json": json.loads(figure.to_json())},
        page(figure.to_html()),
    ):
        text = shown(display)
        assert text.startswith('[plotly figure "Fall"]\nxaxis "x", yaxis "y"\nscatter (lines)\n')
        assert text.endswith("-249.75 (1000 values, min -249.75, max -0)")


def test_an_altair_chart_as_html():
    altair, pandas = pytest.importorskip("altair"), pytest.importorskip("pandas")
    chart = altair.Chart(pandas.DataFrame(TABLE)).mark_bar().encode(x="month", y="sum(sales)")
    wanted = "bar: x=month, y=sum(sales)\ndata: 2 rows\n  month: Jan, Feb\n  sales: 10, 32"
    for display in (chart._repr_mimebundle_(), page(chart.to_html())):
        assert shown(display) == f"[Vega-Lite chart]\n{wanted}"


def test_a_styler():
    pytest.importorskip("jinja2")
    styler = pytest.importorskip("pandas").DataFrame(TABLE).style.highlight_max()
    display = {"text/plain": repr(styler), "text/html": styler._repr_html_()}
    assert shown(display) == "|  | month | sales |\n| 0 | Jan | 10 |\n| 1 | Feb | 32 |"


def test_a_plot_as_svg_and_as_pdf():
    figure = pytest.importorskip("matplotlib.figure").Figure()
    figure.add_subplot(title="Growth").plot([1, 2])
    figure.savefig(svg := io.StringIO(), format="svg")
    figure.savefig(pdf := io.BytesIO(), format="pdf")
    text = shown({"image/svg+xml": svg.getvalue(), "text/plain": repr(figure)})
    assert text.startswith("[SVG image")
    assert text.endswith("\nGrowth")
    text = shown({"application/pdf": base64.b64encode(pdf.getvalue()).decode()})
    assert text.startswith(f"[application/pdf, {len(pdf.getvalue())} bytes, 1 page,")


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("png", {}),
        ("jpeg", {}),
        ("jpeg", {"progressive": True}),
        ("gif", {}),
        ("webp", {}),
        ("webp", {"lossless": True}),
        ("webp", {"exif": b"Exif\0\0II*\0"}),
    ],
)
def test_an_image_gets_its_real_type_and_is_checked(kind, options):
    small, tall = (encoded(PIL.Image.new("RGB", (3, n)), kind, **options) for n in (2, 8001))
    (image,) = render(Result("ok", displays=[{"image/png": small}])).images
    assert (image.mime_type, image.base64) == (f"image/{kind}", small)
    assert "3x8001 pixels" in shown({"image/png": tall})
    assert "not a whole" in shown({"image/png": small[:-8]})


def test_large_images_give_way_to_smaller_forms_and_share_a_limit():
    def noise(side):
        return PIL.Image.frombytes("RGB", (side, side), random.Random(0).randbytes(3 * side * side))

    both = {"image/png": encoded(noise(1200), "png"), "image/jpeg": encoded(noise(1200), "jpeg")}
    assert [each.mime_type for each in render(Result("ok", displays=[both])).images] == [
        "image/jpeg"
    ]
    assert "make it smaller" in shown({"image/png": both["image/png"]})
    rendering = render(Result("ok", displays=[{"image/png": encoded(noise(1000), "png")}] * 3))
    assert (len(rendering.images), rendering.text[:30]) == (2, "Note: 1 of 3 images are not sh")


def test_markdown_loses_its_data_urls_to_images():
    source = f"See ![it](data:image/png;base64,{encoded(PIL.Image.new('L', (1, 1)), 'png')})."
    rendering = render(Result("ok", displays=[{"text/markdown": source}]))
    assert (rendering.text, len(rendering.images)) == ("See [image: it, image/png].", 1)


@pytest.mark.parametrize(
    ("output", "text"),
    [
        ("a\r\nb\r\r\n", "a\nb\n"),
        ("10%\r100%\r\ndone", "100%\ndone"),
        ("one\n1/2\b\b\b2/2", "one\n2/2"),
        ("a 0\nb 0\n\x1b[2A\x1b[2Ka 1\n\x1b[2Kb 1\n", "a 1\nb 1\n"),
        ("\x1b[?25l\x1b[1;31mred\x1b(B\x1b[m\x1b[K", "red"),
        ("\x1b]8;;http://a.invalid\x1b\\link\x1b]8;;\x07", "link"),
        (b"\ta\x00\xff\x07", "\ta\\x00\ufffd"),
        ("\ud800", "\ufffd"),
    ],
)
def test_terminal_output(output, text):
    assert render_text(output) == text


@pytest.mark.parametrize("character", ["字", "e\u0301", "👩‍👩‍👧", "👍🏽", "🇯🇵"])
@pytest.mark.parametrize("limit", range(1000, 1006))
def test_a_cut_keeps_whole_characters_and_counts_the_rest(character, limit):
    text = render_text(character * 2000, limit)
    head, note, tail = text.split("\n")
    assert len(text) <= limit
    assert head and tail and (head + tail).replace(character, "") == ""
    assert int(re.search(r"\d+", note)[0]) + len(head + tail) == len(character * 2000)


def test_a_cut_counts_what_the_output_limit_dropped():
    text = render_text("a\n" * 5000 + "[... 7000000 bytes dropped ...]\n" + "b\n" * 5000, 1000)
    assert re.search(r"\[\.\.\. about 7019\d\d\d characters left out", text)


def test_only_a_commands_entries_are_files_that_it_wrote(config):
    with Host(config) as host, host.session() as session:
        assert render(session.command("touch a", lists_changes=True)).text == "wrote a (0 bytes)"
        assert render(session.start_action({"action": "list_files"}).wait()).text == ""


def test_no_part_crowds_out_another():
    result = Result(
        "timeout",
        session="s",
        stdout_bytes=b"o" * 99_999,
        stderr_bytes=b"e" * 99_999,
        displays=[{"text/plain": "d" * 99_999}, {"text/plain": "small"}],
        error=Failure("Timeout", "too slow", "frame\n" * 9999),
        files=[File(f"{n}" * 900) for n in range(99)],
        warnings=[f"warning {n} " * 99 for n in range(99)],
        denials=[Denial(reason="no a.invalid")] * 2,
        state_lost=True,
    )
    text = render(result, notes=["mine"]).text
    assert MAX_CHARS * 0.8 < len(text) <= MAX_CHARS
    for each in ("small", "Timeout: too slow", "49 more files", "mine", "variables are gone"):
        assert each in text
    assert text.count("denied by policy: no a.invalid") == 1
    assert len(render(result, max_chars=1000).text) <= 1000
    with pytest.raises(ValueError, match="at least 1000"):
        render(result, max_chars=10)


@pytest.mark.parametrize(
    "unit",
    [
        *("<a ", "<a b='", "<!--", "<![x", "</", "&#99999999999;", "<script>", "<script "),
        *("<td colspan=9999 rowspan=²>", "<iframe srcdoc='", "data:a;base64,", "![", "\x1b["),
        *('Plotly.newPlot("a",[', "a\b", "\x1b[A\n", "\0"),
    ],
)
def test_hostile_markup_ends_within_the_limit(unit):
    # A quadratic parser would take hours on this.
    source = unit * (2_000_000 // len(unit))
    for mime_type in ("text/html", "image/svg+xml", "text/markdown"):
        assert (
            len(shown({mime_type: source, "text/plain": "<X>"}, {"text/plain": "end"})) <= MAX_CHARS
        )


def test_a_chart_with_parts_of_any_type_is_described():
    odd = [None, 1, 10**400, "x", [], {}, [[]], [{}], {"bdata": "A", "dtype": []}, [1, "a"] * 20]
    keys = [
        "data",
        "layout",
        "title",
        "text",
        "x",
        "type",
        "mark",
        "encoding",
        "field",
        "values",
        "datasets",
        "layer",
        "bdata",
    ]
    chance = random.Random(1)

    def spec(depth):
        if depth == 0 or chance.random() < 0.2:
            return chance.choice(odd)
        inner = {key: spec(depth - 1) for key in chance.sample(keys, 4)}
        return [inner] if chance.random() < 0.3 else inner

    for _ in range(500):
        chart = {"data": spec(3), "layout": spec(3), "layer": spec(3)}
        assert shown({"application/vnd.plotly.v1+json": chart}).startswith("[plotly figure")
        assert shown({"application/vnd.vegalite.v6.json": chart}).startswith("[Vega-Lite chart")
