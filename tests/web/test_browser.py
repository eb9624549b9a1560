"""The live page in Chromium."""

import io
import re
import shutil
import signal

import pytest
from PIL import Image
from playwright.async_api import async_playwright, expect

import evrun
from bench.cameras.rtsp import Publisher
from bench.servers import reserved_address
from tests.media.samples import encoded
from tests.pipelines.cameras import COUNT, packets, recording, write_settings
from tests.pipelines.colour_models import SIZE, TWO, picture
from tests.support.credentials import TOKEN
from tests.support.waiting import eventually
from tests.web.site import MARKUP, link_of, token_of, url_of

CHROMIUM = shutil.which("chromium")
WIDE, PHONE = {"width": 1280, "height": 1000}, {"width": 360, "height": 740}
OFFLINE = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]

pytestmark = pytest.mark.skipif(not CHROMIUM, reason="chromium is not on PATH")
expect.set_options(timeout=45_000)


@pytest.fixture(scope="module")
async def browser():
    async with async_playwright() as playwright:
        yield (chromium := await playwright.chromium.launch(executable_path=CHROMIUM, args=OFFLINE))
        await chromium.close()


@pytest.fixture
async def page(browser):
    """It fails on a script's error, and on anything that the page's own policy has blocked."""
    complaints = []
    async with await browser.new_context(viewport=WIDE) as context:
        opened = await context.new_page()
        opened.set_default_timeout(45_000)
        opened.on("pageerror", lambda error: complaints.append(error))
        opened.on("console", lambda line: "Security" in line.text and complaints.append(line.text))
        yield opened
    assert not complaints


async def colour_at(page, x, y):
    """On the large picture, at that part of its width and height."""
    read = """(canvas, [x, y]) => canvas.width && [
        ...canvas.getContext("2d").getImageData(x * canvas.width, y * canvas.height, 1, 1).data
    ].slice(0, 3)"""
    return await page.locator("#large canvas").evaluate(read, [x, y])


async def until_it_moves(page, selector="#large canvas"):
    pictures = set()

    async def has_changed_twice():
        pictures.add(await page.locator(selector).evaluate("canvas => canvas.toDataURL()"))
        return len(pictures) > 2

    await eventually(has_changed_twice, "the picture to move")


async def boxes_on(page, size):
    """Each caption, with its box in the frame's pixels, as the browser has laid them out."""
    measure = """(canvas, [width, height]) => {
        const frame = canvas.getBoundingClientRect();
        const x = (at) => (at - frame.left) * width / frame.width;
        const y = (at) => (at - frame.top) * height / frame.height;
        return [...document.querySelectorAll("#large .box")].reverse().map((box) => {
            const { left, top, right, bottom } = box.getBoundingClientRect();
            return [box.textContent, [x(left), y(top), x(right), y(bottom)].map(Math.round)];
        });
    }"""
    return dict(await page.locator("#large canvas").evaluate(measure, list(size)))


async def drop(page, name, data):
    make = """([name, bytes]) => {
        const transfer = new DataTransfer();
        transfer.items.add(new File([new Uint8Array(bytes)], name));
        return transfer;
    }"""
    transfer = await page.evaluate_handle(make, [name, list(data)])
    await page.dispatch_event("main", "drop", {"dataTransfer": transfer})


async def test_the_link_signs_in_and_the_pictures_move(site, page):
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    await page.goto(link_of(site) + "&camera=moving")
    await expect(page.get_by_role("status")).to_have_text("Live")
    await until_it_moves(page)
    await until_it_moves(page, ".tile[aria-pressed=true] canvas")
    await expect(page.locator("#histogram")).to_have_attribute(
        "aria-label", re.compile("mean is 26$")
    )
    assert token_of(site) not in page.url
    assert all(url.startswith(url_of(site)) for url in requests)
    await page.reload()
    await expect(page.locator("#title")).to_have_text("moving")


async def test_signing_in_and_a_refusal(start_daemon, credentials, page):
    daemon = start_daemon("--web=127.0.0.1:0", *credentials.flags("token"))
    await page.goto(url_of(daemon))
    await expect(page.get_by_label("Token")).to_be_focused()
    await page.keyboard.type("wrong\n")
    await expect(page.locator("#refusal")).to_have_text("That token is not this daemon's.")
    await expect(page.locator("main")).to_be_hidden()
    await page.keyboard.type(f" {TOKEN} \n")
    await expect(page.get_by_role("heading", name="No cameras yet")).to_be_visible()
    await expect(page.get_by_text("[cameras.door]")).to_be_visible()
    await page.get_by_role("button", name="Sign out").click()
    await expect(page.get_by_label("Token")).to_be_visible()
    assert await page.evaluate("sessionStorage.length + localStorage.length") == 0


@pytest.mark.parametrize("viewport", [WIDE, PHONE], ids=["wide", "phone"])
async def test_boxes_are_in_the_right_place_and_labels_are_text(site, page, viewport):
    pytest.importorskip("onnxruntime")
    await page.set_viewport_size(viewport)
    await page.goto(link_of(site) + "&camera=still&pipeline=shop")
    await expect(page.locator("#large .box")).to_have_count(2)
    boxes = await boxes_on(page, SIZE)
    assert {re.sub(r" \d+%", "", caption): box for caption, box in boxes.items()} == {
        f"#1 {MARKUP}, red": [16, 8, 80, 120],
        "#2 blue, blue": [160, 40, 240, 72],
    }
    box = await page.evaluate("document.querySelector('.box').getBoundingClientRect().toJSON()")
    shown = Image.open(io.BytesIO(await page.screenshot())).convert("RGB")
    red, green, blue = shown.getpixel((box["x"] + box["width"] / 2, box["y"] + box["height"] / 2))
    assert max(red, green) < 30 < 180 < blue
    await expect(page.locator("#found li").first).to_contain_text(MARKUP)
    await expect(page.locator("#models")).to_contain_text("things")
    assert await page.evaluate("document.documentElement.scrollWidth") == viewport["width"]


@pytest.mark.slow
async def test_masks_and_a_pipeline_that_cannot_run(site, page):
    pytest.importorskip("onnxruntime")
    await page.goto(link_of(site) + "&camera=still&pipeline=masks")
    await expect(page.locator("#large .box")).to_have_count(2)
    assert (await colour_at(page, 48 / 256, 0.5))[1] > 50  # the red box has a green mask
    assert max(await colour_at(page, 0.5, 0.5)) < 10
    await page.get_by_label("Pipeline").select_option("broken")
    await expect(page.locator("#problem")).to_contain_text("no model 'missing'")
    await expect(page.get_by_role("button", name="Try again")).to_be_visible()


async def test_an_upload(site, page):
    pytest.importorskip("onnxruntime")
    await page.goto(link_of(site) + "&pipeline=masks")
    await expect(page.locator("#title")).to_have_text("still")
    upright = Image.fromarray(picture((128, 256), green=(32, 64, 96, 128)))
    (exif := Image.Exif())[0x112] = 6  # as a phone saves it
    await drop(page, MARKUP, encoded(upright.rotate(90, expand=True), "PNG", exif=exif))
    await expect(page.locator("#title")).to_have_text(MARKUP)
    await expect(page.locator("#large .box")).to_have_text(["green 100%"])
    assert await boxes_on(page, (128, 256)) == {"green 100%": [32, 64, 96, 128]}

    await drop(page, "notes.jpg", b"some text")
    await expect(page.locator("#problem")).to_contain_text("JPEG, PNG or WebP")
    await expect(page.locator("#large")).to_be_hidden()
    await page.get_by_role("button", name="Back to the camera").click()
    await expect(page.locator("#large .box")).to_have_count(2)


async def test_a_keyboard_is_enough(site, page):
    page.on("filechooser", lambda _: None)  # a later request to intercept could lose to the key
    await page.goto(link_of(site) + "&pipeline=")
    await expect(page.locator(".tile")).to_have_count(2)
    for key in ("Tab", "Tab", "ArrowDown", "Tab"):
        await page.keyboard.press(key)
    await expect(page.locator("#found")).to_have_text("This pipeline has no results to draw.")
    async with page.expect_file_chooser() as chooser:
        await page.keyboard.press("Enter")
    file = {"name": "two.png", "mimeType": "image/png", "buffer": encoded(TWO, "PNG")}
    await (await chooser.value).set_files(file)
    await expect(page.locator("#title")).to_have_text("two.png")
    await expect(page.locator("#results")).to_be_visible()
    for key in ("Tab", "Tab", "Tab", "Enter"):
        await page.keyboard.press(key)
    await expect(page.locator("#title")).to_have_text("moving")
    await until_it_moves(page)
    await expect(page.get_by_role("button", name="moving")).to_be_focused()


@pytest.mark.slow
async def test_the_figures_of_a_program(site, page):
    await page.goto(link_of(site) + "&pipeline=")
    async with evrun.connect(site.address, name=MARKUP) as client, client.watch(COUNT, "still"):
        row = page.locator(".row.watcher", has_text=MARKUP)
        await expect(row.locator(".chart bdi")).to_have_text(
            ["Frames/s", "Age", "Drops/s", "levels"]
        )
        await expect(row.locator(".chart b").nth(2)).to_have_text(re.compile(r"^[1-9]\d"))
        await expect(row.locator("polyline").first).to_have_attribute("points", re.compile(" "))
        await expect(page.locator("#clients tr", has_text=MARKUP)).to_have_count(1)
        await expect(page.locator("#gauges")).to_contain_text("Device ev74")
    await expect(row).to_have_count(0)


@pytest.mark.slow
async def test_a_hidden_tab_costs_nothing(site, page):
    hide = """(hidden) => {
        Object.defineProperty(document, "hidden", { value: hidden, configurable: true });
        document.dispatchEvent(new Event("visibilitychange"));
    }"""
    await page.goto(link_of(site) + "&camera=moving")
    await until_it_moves(page)
    await page.evaluate(hide, True)
    await eventually(lambda: {camera.state for camera in site.status().cameras} == {"idle"})
    await page.evaluate(hide, False)
    await until_it_moves(page)


async def test_a_camera_that_drops_and_returns(start_daemon, rtsp, page, tmp_path):
    config = write_settings(tmp_path, {"yard": {"location": (url := rtsp.new_url())}})
    daemon = start_daemon("--web=127.0.0.1:0", f"--config={config}", "--insecure")
    await page.goto(link_of(daemon))
    for level in (40, 160):
        await expect(page.locator(".tile .state")).to_have_text("retrying")
        await expect(page.locator("#problem")).to_contain_text("'yard'")
        with Publisher(url, packets(level)):
            await expect(page.locator(".tile .state")).to_have_text("running")
            await expect(page.locator("#problem")).to_be_empty()
            await expect(page.locator("#mean")).to_have_text(re.compile(f"mean {level // 10}.$"))
    assert rtsp.address not in await page.content()


@pytest.mark.slow
async def test_a_publisher_that_leaves_and_returns(site, page, tmp_path):
    await page.goto(link_of(site) + "&camera=guest&pipeline=")
    for _ in range(2):
        await expect(page.locator("#problem")).to_contain_text("when it returns")
        await expect(page.locator(".tile")).to_have_count(2)
        async with (
            evrun.connect(site.address) as client,
            client.publish(recording(tmp_path, 100), name="guest"),
        ):
            await expect(page.locator(".tile")).to_have_count(3)
            await until_it_moves(page)
            await expect(page.locator("#problem")).to_be_empty()


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL], ids=lambda how: how.name)
async def test_it_recovers_when_the_daemon_restarts(start_daemon, page, tmp_path, how):
    config, environment = write_settings(tmp_path, {"door": {}}), {"XDG_RUNTIME_DIR": str(tmp_path)}
    with reserved_address() as address:
        flags = f"--web={address}", f"--config={config}", "--insecure"
        await page.goto(link_of(daemon := start_daemon(*flags, env=environment)))
        await until_it_moves(page)
        daemon.process.send_signal(how)
        daemon.process.wait()
        await expect(page.get_by_role("status")).to_have_text("Waiting for the daemon")
        start_daemon(*flags, env=environment)
        await expect(page.get_by_role("status")).to_have_text("Live")
        await until_it_moves(page)


@pytest.mark.slow
async def test_a_pipeline_that_the_settings_gain(start_daemon, page, tmp_path):
    config = write_settings(tmp_path, {"door": {}}, "")
    daemon = start_daemon("--web=127.0.0.1:0", f"--config={config}", "--insecure")
    await page.goto(link_of(daemon))
    await expect(page.locator("#found")).to_contain_text("Add a pipeline")
    write_settings(tmp_path, {"door": {}}, '[pipelines.new.it]\nstage = "fast"\ncapacity = 9')
    daemon.process.send_signal(signal.SIGHUP)
    await expect(page.get_by_label("Pipeline")).to_have_value("new")
    await expect(page.locator("#found")).to_have_text("Nothing")


@pytest.mark.slow
async def test_a_camera_that_is_mended_removed_and_restored(start_daemon, page, tmp_path):
    config = write_settings(tmp_path, {"door": {"location": "mistyped.mp4"}})
    daemon = start_daemon("--web=127.0.0.1:0", f"--config={config}", "--insecure")
    await page.goto(link_of(daemon))
    await expect(page.locator(".tile .state")).to_have_text("failed")
    await expect(page.get_by_role("button", name="Try again")).to_be_visible()
    for cameras in ({"door": {}}, {}, {"door": {}}):
        write_settings(tmp_path, cameras)
        daemon.process.send_signal(signal.SIGHUP)
        if cameras:
            await expect(page.locator("#problem")).to_be_empty()
            await until_it_moves(page)
            await until_it_moves(page, ".tile canvas")
        else:
            await expect(page.locator("#problem")).to_contain_text("when it returns")
