"""The page in a real browser, served by the real command."""

import base64
import signal
import time
from contextlib import ExitStack
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from live.harness import LOCALHOST, Sender, compute_best_psnr, find_free_port, run_live

from uw_enhance.live.options import LiveOptions

pytestmark = pytest.mark.slow
expect = pytest.importorskip("playwright.sync_api").expect
expect.set_options(20_000)

OVERLAY_OPACITY = "getComputedStyle(document.getElementById('signal-lost')).opacity"
# Holds the messages of the page's WebSocket while `isStalled` is set, as a network would.
STALL_SCRIPT = """
    window.held = [];
    window.WebSocket = class extends WebSocket {
      constructor(url) {
        super(url);
        this.addEventListener('message', event => {
          if (!window.isStalled) return;
          event.stopImmediatePropagation();
          window.hasHeldFrame ||= typeof event.data !== 'string';
          held.push(() => this.onmessage(event));
        });
      }
    };
"""


def decode_image(data):
    return cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_COLOR)[..., ::-1]


def read_canvas(page, name):
    url = page.evaluate("id => document.getElementById(id).toDataURL()", name)
    return decode_image(base64.b64decode(url.partition(",")[2]))


def count_raw_columns(page, pan):
    """Return the width of the view's left part that has the input's colors, to 8 pixels."""
    difference = read_canvas(page, "view") - np.mean(pan, 0)
    is_raw = np.abs(difference.reshape(120, -1, 8, 3).mean((0, 2))).max(1) < 10
    return 8 * np.argmin([*is_raw, False])


def wait_for_overlay(page, is_visible):
    page.wait_for_function(f"() => {OVERLAY_OPACITY} == {int(is_visible)}")


def check_overlay_after_a_second(page):
    time.sleep(1)
    assert page.evaluate(f"() => {OVERLAY_OPACITY}") == "1"


def is_red(rgb):
    red, green, blue = rgb[:, : rgb.shape[1] // 2].mean((0, 1))
    return red > 1.5 * max(green, blue)


@pytest.fixture(scope="module")
def context(browser, pan):
    """A tablet's page, the command that serves it, and the command's input port."""
    with ExitStack() as stack:
        port, errors, urls = find_free_port(), [], []
        process, url = stack.enter_context(
            run_live(f"udp://{LOCALHOST}:{port}", "--host=localhost")
        )
        page = browser.new_page(viewport={"width": 600, "height": 900}, has_touch=True)
        stack.callback(page.close)
        page.on("pageerror", lambda error: errors.append(error))
        page.on("request", lambda request: urls.append(request.url))
        page.add_init_script(STALL_SCRIPT)
        page.goto(url)
        yield SimpleNamespace(page=page, process=process, port=port)
        assert not errors
        assert all(item.startswith(url) for item in urls)


@pytest.fixture
def sender(context, pan):
    with Sender("rtp", context.port, pan) as sender:
        wait_for_overlay(context.page, False)
        yield sender


@pytest.fixture
def page(context, sender):
    return context.page


def test_views_and_maps_follow_the_controls(page, pan, wait_until):
    assert count_raw_columns(page, pan) == 80
    assert read_canvas(page, "transmission").std() > 0 < read_canvas(page, "background-light").std()
    live_names = {name for name, spec in LiveOptions.get_specs().items() if spec.is_live}
    assert set(page.locator("#controls label").all_inner_texts()) == live_names
    for name, pattern in {"rate": " fps", "transmission-mean": "Mean 0."}.items():
        expect(page.locator(f"#{name}")).to_contain_text(pattern)
    page.wait_for_function("() => parseInt(document.getElementById('latency').textContent) >= 0")
    assert page.evaluate("() => document.querySelector('#maps img').naturalWidth") == 256
    page.get_by_label("strength slider").fill("0")
    wait_until(lambda: count_raw_columns(page, pan) == 160)
    with page.expect_download() as download:
        page.click("#snapshot")
    assert compute_best_psnr(decode_image(download.value.path().read_bytes()), pan) > 33
    page.fill("#strength", "7")
    page.press("#strength", "Enter")
    expect(page.locator("#controls")).to_contain_text("strength cannot be 7")
    expect(page.locator("#strength")).to_have_value("0")
    page.get_by_label("strength slider").fill("1")
    page.select_option("#model", "mtur")
    expect(page.locator("#controls")).not_to_contain_text("Loading")
    expect(page.locator("#model")).to_have_value("mtur")
    page.select_option("#model", "lite")


def test_split_follows_a_drag_and_a_tap_and_full_screen_keeps_the_overlay(page, pan, wait_until):
    box, split = page.locator("#frame").bounding_box(), page.locator("#split")
    assert box["width"] / box["height"] == pytest.approx(4 / 3, abs=0.01)
    assert page.evaluate("() => document.documentElement.scrollWidth") == 600
    page.mouse.move(box["x"] + box["width"] / 2, 100)
    page.mouse.down()
    page.mouse.move(box["x"] + box["width"] / 4, 100)
    page.mouse.up()
    expect(split).to_have_attribute("aria-valuenow", "25")
    page.touchscreen.tap(box["x"] + 0.8 * box["width"], 100)
    wait_until(lambda: count_raw_columns(page, pan) == 128)
    page.click("#full-screen")
    page.wait_for_function("() => document.fullscreenElement?.querySelector('#signal-lost')")
    page.click("#full-screen")
    page.wait_for_function("() => !document.fullscreenElement")


def test_lost_stream_is_shown_within_a_second(page, sender):
    sender.close()
    check_overlay_after_a_second(page)
    expect(page).to_have_title("SIGNAL LOST")
    expect(page.locator("#rate")).to_have_text("– fps")
    page.click("#snapshot")
    expect(page.locator("#warnings")).to_contain_text("no snapshot was saved")


def test_frame_that_a_stalled_connection_releases_is_not_live(page):
    page.evaluate("() => { window.isStalled = true; }")
    page.wait_for_function("() => window.hasHeldFrame")
    check_overlay_after_a_second(page)
    script = f"""async () => {{
        const canvas = ImageBitmapRenderingContext.prototype, draw = canvas.transferFromImageBitmap;
        await new Promise(resolve => {{
          canvas.transferFromImageBitmap = function (bitmap) {{
            draw.call(this, bitmap);
            setTimeout(resolve);
          }};
          held.splice(0).forEach(deliver => deliver());
        }});
        canvas.transferFromImageBitmap = draw;
        return {OVERLAY_OPACITY};
    }}"""
    assert page.evaluate(script) == "1"
    page.evaluate("() => { window.isStalled = false; held.forEach(deliver => deliver()); }")
    wait_for_overlay(page, False)


def test_hidden_tab_is_not_live(page):
    # A headless browser never hides a tab.
    script = f"""isHidden => {{
        Object.defineProperty(document, 'hidden', {{ value: isHidden, configurable: true }});
        document.dispatchEvent(new Event('visibilitychange'));
        return {OVERLAY_OPACITY};
    }}"""
    assert page.evaluate(script, True) == "1"
    time.sleep(0.3)
    assert page.evaluate(script, False) == "1"
    wait_for_overlay(page, False)


def test_blocked_script_is_not_live(page):
    session, frames = page.context.new_cdp_session(page), []

    def store_frame(event):
        frames.append((event["metadata"]["timestamp"], event["data"]))
        session.send("Page.screencastFrameAck", {"sessionId": event["sessionId"]})

    session.on("Page.screencastFrame", store_frame)
    session.send("Page.startScreencast", {"maxWidth": 100})
    page.wait_for_timeout(200)
    script = "() => { const end = Date.now() + 1600; while (Date.now() < end); return end / 1000; }"
    end_s = page.evaluate(script)
    session.send("Page.stopScreencast")
    images = [decode_image(base64.b64decode(data)) for time_s, data in frames if time_s < end_s]
    assert is_red(images[-1][:60])


def test_stopped_or_dead_server_is_shown_within_a_second(page, context):
    context.process.send_signal(signal.SIGSTOP)
    check_overlay_after_a_second(page)
    context.process.send_signal(signal.SIGCONT)
    wait_for_overlay(page, False)
    context.process.kill()
    check_overlay_after_a_second(page)
    expect(page.locator("#reason")).to_contain_text("no connection")
    expect(page.locator("#strength")).to_be_disabled()
