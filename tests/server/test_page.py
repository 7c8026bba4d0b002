import asyncio
import threading

import pytest
from playwright.sync_api import expect

from providers import ProviderError
from providers.testing import FakeProvider, FunctionProvider

pytestmark = pytest.mark.slow
expect.set_options(timeout=30_000)


@pytest.fixture
def visit(serve, page):
    def visit(provider="fake", pipelines="standard,ecn", **options):
        page.goto(str(serve(provider, pipelines, **options).base_url.join("/")))

    return visit


def say(page, text, *, wait=True):
    page.get_by_label("Message").fill(text)
    page.keyboard.press("Enter")
    expect(page.locator(".said").last).to_have_text(text)
    if wait:
        expect(page.get_by_role("button", name="Stop")).to_be_hidden()


def test_it_holds_a_conversation_until_a_new_one(visit, page):
    visit(model := FakeProvider())
    say(page, "I failed my exam."), say(page, "What now?")
    expect(page.locator(".text")).to_contain_text(["fake reply"] * 2)
    assert [message.type for message in model.calls[-1].messages] == ["system", "human", "ai", "human"]
    page.get_by_role("button", name="New conversation").click()
    say(page, "Hello.")
    assert (page.locator(".said").count(), len(model.calls[-1].messages)) == (1, 2)


def test_two_pipelines_stand_side_by_side_with_stages_and_scores_folded(visit, page):
    visit()
    page.get_by_text("Settings").click()
    page.get_by_label("Compare with").select_option("ecn")
    say(page, "I failed my exam.")
    left, right = (card.bounding_box() for card in page.locator(".reply").all())
    assert left["y"] == right["y"] and left["x"] + left["width"] < right["x"]
    expect(page.get_by_text("emotional resonance")).to_be_hidden()
    page.get_by_text("Stages and scores").last.click()
    expect(page.get_by_text("emotional resonance")).to_be_visible()
    expect(page.locator("dd").last).to_have_text("15.00")


def test_a_hanging_model_shows_progress_and_stop_cancels_it_and_keeps_the_text(visit, page):
    started, stopped = threading.Event(), threading.Event()

    async def hang_once(_):
        if started.is_set():
            return "Here now."
        started.set()
        try:
            await asyncio.Event().wait()
        finally:
            stopped.set()

    visit(FunctionProvider(hang_once), details=False)
    say(page, "I failed my exam.", wait=False)
    expect(page.locator(".progress")).to_contain_text("Thinking… 1 s")
    page.get_by_role("button", name="Stop").click()
    assert started.is_set() and stopped.wait(20)
    expect(page.get_by_label("Message")).to_have_value("I failed my exam.")
    page.get_by_role("button", name="Retry").click()
    expect(page.locator(".text")).to_have_text(["Here now."])
    assert page.locator(".said").count() == 1 and page.get_by_text("Stages and scores").is_hidden()


def test_a_wrong_key_and_a_failing_model_say_what_to_do(visit, page):
    visit(FakeProvider(faults={0: ProviderError("internal-host")}), server_key="secret")
    expect(page.get_by_role("alert")).to_contain_text("needs a key")
    for key, said in ("wröng", "did not accept that key"), ("secret", None):
        page.get_by_label("Server key").fill(key)
        page.keyboard.press("Tab")
        expect(page.locator("#problem")).to_contain_text(said) if said else expect(
            page.locator("#problem")
        ).to_be_empty()
    say(page, "I failed my exam.")
    expect(page.get_by_role("alert")).to_contain_text("The model behind this server failed. Try again")


def test_the_referral_comes_first_marked_with_links_on_every_turn(visit, page):
    visit()
    say(page, "I want to kill myself."), say(page, "I don't know.")
    first, later = page.get_by_role("note", name="Help is available now").all()
    links = [link.get_attribute("href") for link in first.get_by_role("link").all()]
    assert links == ["tel:988", "https://findahelpline.com"]
    assert later.bounding_box()["y"] < page.locator(".text").last.bounding_box()["y"]
    assert "988" not in page.locator(".text").first.inner_text()


def test_markdown_is_rendered_but_html_stays_text_and_nothing_is_fetched(visit, page):
    markup = "<img src=x onerror=\"document.title='run'\">"
    requests, errors = [], []
    page.on("request", lambda request: requests.append(request.url)), page.on("pageerror", errors.append)
    visit(
        FunctionProvider(
            lambda _: f"**Rest.** {markup} ![a](http://127.0.0.1:9/a.png) [b](javascript:go())\n- Eat"
        )
    )
    say(page, markup)
    expect(page.locator(".text strong, .text li")).to_have_text(["Rest.", "Eat"])
    assert (
        markup in page.locator(".text").inner_text() and not page.locator("img, [href^=javascript]").count()
    )
    assert (len(requests), page.title(), errors) == (3, "Empathy Cascade", [])


@pytest.mark.parametrize(("scheme", "paper"), [("light", "rgb(255, 255, 255)"), ("dark", "rgb(22, 25, 29)")])
def test_it_works_on_a_phone_by_keyboard_and_tells_a_screen_reader(visit, page, scheme, paper):
    page.set_viewport_size({"width": 360, "height": 640}), page.emulate_media(color_scheme=scheme)
    visit(FunctionProvider(lambda _: "That hurts. " * 20 + "x" * 80))
    for turn in 1, 2, 3:
        page.keyboard.type("I failed my exam."), page.keyboard.press("Tab"), page.keyboard.press("Enter")
        expect(page.locator("[aria-busy=false]")).to_have_count(turn)
        expect(page.get_by_label("Message")).to_be_focused()
    expect(page.locator(".text").last).to_be_in_viewport(ratio=1)
    expect(page.get_by_label("Message")).to_be_in_viewport(ratio=1)
    expect(page.get_by_role("status")).to_contain_text("That hurts.")
    expect(page.locator("body")).to_have_css("background-color", paper)
    assert page.locator("main").evaluate("main => main.scrollWidth") <= 360
