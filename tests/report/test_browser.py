"""The page in real Chromium, from a local file."""

import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from ihbench_async.dataset.model import Message, ToolCall
from ihbench_async.report import browser_data
from ihbench_async.report.page import write_report
from tests.analysis.made import row, write_ours, write_run

sync_api = pytest.importorskip("playwright.sync_api")
expect = sync_api.expect

MARKUP = "</script><script>window.ran = 1</script><img src=x onerror='window.ran = 1'><!--"


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("Chromium is not on PATH")
    with sync_api.sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=["--disable-gpu"])
        yield browser
        browser.close()


@pytest.fixture(scope="module")
def report(tmp_path_factory, sample):
    folder = tmp_path_factory.mktemp("report")
    write_run(folder, "first", sample, wins=2)
    write_run(folder, "second", sample, wins=4, reply=MARKUP, domain=MARKUP, ending=MARKUP)
    write_report([folder], folder / "r.html", sample, with_audio=True)
    return folder / "r.html"


@pytest.fixture
def open_page(browser):
    """Also fails the test on any script error, and on any request for another file."""
    page = browser.new_context(offline=True).new_page()
    faults = []
    page.on("pageerror", lambda error: faults.append(error))
    page.on("console", lambda message: faults.append(message.text))

    def opened(path):
        url = Path(path).resolve().as_uri()
        page.on("request", lambda r: r.url.startswith((url, "data:", "blob:")) or faults.append(r))
        page.goto(url)
        expect(page.locator("#count")).to_contain_text("replies")
        return page

    yield opened
    page.context.close()
    assert faults == []


@pytest.mark.parametrize(
    ("choices", "count"),
    [
        ({"type": "filler"}, 6),
        ({"verdict": "tf-won"}, 18),
        ({"verdict": "rq-failed"}, 12),
        ({"run": "1", "verdict": "tf-lost"}, 27),
        ({"other": "1", "disagreement": "tf"}, 9),
        ({"other": "1", "disagreement": "rq"}, 0),
    ],
)
def test_filters_narrow_the_samples(open_page, report, choices, count):
    page = open_page(report)
    for name, value in choices.items():
        page.select_option(f"#{name}", value)
    expect(page.locator("#count")).to_have_text(f"{count} of 36 replies")
    expect(page.locator(".card")).to_have_count(min(count, 10))


def test_more_samples_come_on_request(open_page, report):
    page = open_page(report)
    page.click("#more")
    assert len(set(page.locator(".card .id").all_inner_texts())) == 20


def test_a_card_shows_the_cut_both_replies_and_each_verdict(open_page, report, sample):
    wanted = sample.samples[-1]
    cut = sample.conversation_of(wanted).messages[wanted.message_index - 1]
    page = open_page(report)
    page.fill("#search", wanted.id)
    expect(page.locator(".last-heard .unheard")).to_have_text(cut.uncut_text[len(cut.text) :])
    expect(page.locator(".reply")).to_have_text(["Reply of first.", sample.baseline(wanted)])
    checks = [f"{text}Reason {number}." for number, text in enumerate(wanted.rq_criteria)]
    expect(page.locator(".checks li")).to_contain_text(["It is more direct.", *checks])


@pytest.mark.parametrize("most_wideband", [100, 0], ids=["as stored", "encoded again"])
def test_the_interruption_plays(open_page, sample, monkeypatch, most_wideband):
    monkeypatch.setattr(browser_data, "_MOST_WIDEBAND_CLIPS", most_wideband)
    write_report([write_run("run", "m", sample)], Path("r.html"), sample, with_audio=True)
    page = open_page("r.html")
    page.click("h1")  # browsers play nothing before a gesture
    played = """async (audio) => { await audio.play(); return audio.duration }"""
    assert page.locator("audio").first.evaluate(played) > 0.5


def test_a_script_tag_in_a_reply_stays_text(open_page, report):
    page = open_page(report)
    page.select_option("#run", "1")
    assert page.locator(".reply").first.inner_text() == MARKUP
    assert (page.evaluate("window.ran"), page.locator("img").count()) == (None, 0)


def test_results_alone_make_a_page_where_names_stay_text(open_page):
    rows = [row(interruption_type="<img src=x>", simulated=True)]
    path = write_ours("m.jsonl", rows, also_planned=[("lost", 0)], settings={"model": MARKUP})
    write_report([path], Path("r.html"), None, with_audio=True)
    page = open_page("r.html")
    assert page.locator("img").count() == 0
    expect(page.locator(".warning").first).to_contain_text("SIMULATED")
    page.select_option("#verdict", "missing")
    expect(page.locator(".card")).to_contain_text("TF not judged")


def test_the_page_fits_a_phone(open_page, report):
    page = open_page(report)
    page.set_viewport_size({"width": 360, "height": 740})
    page.select_option("#other", "1")
    assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_an_rq_only_run_shows_no_tf_and_no_tool_turns(open_page, sample):
    call = sample.conversations[0]
    said = (
        Message(role="user", text="Where is it?"),
        Message(role="assistant", text="", tool_calls=(ToolCall(name="find"),)),
        Message(role="tool", text=""),
        Message(role="assistant", text="It is in"),
        Message(role="user", text="Mm-hm.", interruption_type="filler"),
    )
    asked = replace(call.samples[0], message_index=4, tf_criterion=None)
    dataset = replace(sample, conversations=(replace(call, messages=said, samples=(asked,)),))
    path = write_run("run", "m", dataset, rq_only=True, tf_win_score=None)
    write_report([path], Path("r.html"), dataset, with_audio=False)
    page = open_page("r.html")
    expect(page.locator(".turn p")).to_have_text(["Where is it?", "It is in", "Mm-hm."])
    expect(page.locator(".answer .pill")).to_have_text(["RQ failed"])
    expect(page.locator(".criterion")).to_have_count(0)
    page.select_option("#verdict", "missing")
    expect(page.locator("#count")).to_have_text("0 of 1 replies")
