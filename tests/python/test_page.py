"""`kiln inspect --html` in headless Chromium, and `kiln bench --trace`."""

import json
import shutil
from itertools import combinations, pairwise

import numpy as np
import onnx
import onnx.parser
import pytest
from conftest import has_gpu
from onnx import helper, numpy_helper
from playwright.sync_api import expect, sync_playwright

HOSTILE = '</script><img src=x onerror="window.attacked=1"><!-- {{data}} & "\\ ü'


def parse(text):
    return onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : 17]> g {text}')


def residual_model():
    """conv, relu, conv, add of the first result; then a row of a large table, added to it all."""
    model = parse("""(float[n, 8, 10, 10] x, int64[1] row) => (float[n, 16, 10, 10] y) {
        a = Conv<pads=[1, 1, 1, 1]>(x, w1)
        b = Relu(a)
        c = Conv(b, w2)
        d = Add(c, b)
        e = Gather(table, row)
        y = Add(d, e)
    }""")
    for name, shape in {"w1": (16, 8, 3, 3), "w2": (16, 16, 1, 1), "table": (50_000, 10)}.items():
        values = np.random.default_rng(0).standard_normal(shape, np.float32)
        model.graph.initializer.append(numpy_helper.from_array(values, name))
    for node, name in zip(
        model.graph.node, ["stem", "relu", HOSTILE, "skip", "lookup", "sum"], strict=True
    ):
        node.name = name
    return model


@pytest.fixture(scope="module")
def browser():
    program = shutil.which("chromium")
    assert program, "Chromium is missing; run ./dev test python"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=program, args=["--host-resolver-rules=MAP * ~NOTFOUND"]
        )


@pytest.fixture
def draw(kiln, tmp_path):
    def draw(model, *flags, device="cpu", **options):
        """The page's path, and the data in it."""
        onnx.save(model, tmp_path / "model.onnx")
        path = tmp_path / "page.html"
        kiln.succeed(
            "inspect",
            tmp_path / "model.onnx",
            "--html",
            path,
            "--device",
            device,
            *flags,
            **options,
        )
        text = path.read_text().partition('type="application/json">')[2].partition("</script>")[0]
        return path, json.loads(text)

    return draw


@pytest.fixture
def visit(browser):
    """Opens a page offline. It may raise no error, and ask for nothing but itself."""
    page = browser.new_page(viewport={"width": 1400, "height": 900}, offline=True)
    events = []
    page.on("pageerror", events.append)
    page.on("console", lambda message: events.append(message.text))
    page.on(
        "request", lambda request: request.is_navigation_request() or events.append(request.url)
    )
    expect.set_options(timeout=180_000)

    def visit(path, fragment=""):
        page.goto(path.as_uri() + fragment, timeout=180_000)
        expect(page.locator("#graph")).to_have_attribute("aria-busy", "false")
        return page

    yield visit
    page.close()
    assert events == []


def layer_of(data, node):
    return next(
        i
        for i, layer in enumerate(data["layers"])
        if node in layer["nodes"] and layer["name"] != "copy"
    )


@pytest.mark.parametrize("target", ["cpu", "cuda"])
def test_work_edges_and_arena(request, draw, target):
    if target == "cuda" and not has_gpu():
        request.getfixturevalue("emulator")
    _, data = draw(residual_model(), "--shape", "x=2x8x10x10", device=target)
    layers = data["layers"]
    stem, second = layer_of(data, "stem"), layer_of(data, HOSTILE)
    assert layers[stem]["flops"] == 2 * (2 * 16 * 10 * 10) * (8 * 3 * 3)
    assert layers[second]["flops"] == 2 * (2 * 16 * 10 * 10) * 16
    image = next(use for use in layers[second]["reads"] if use["place"] == "arena")
    assert (image["producers"], image["order"]) == ([layer_of(data, "relu")], [0, 2, 3, 1])
    (table,) = (use for layer in layers for use in layer["reads"] if use["shape"][0] == 50_000)
    assert table["place"] == "weights" and table["bytes"] <= 4 * 2 * 16 * 10 * 10
    assert data["outputs"][0]["producers"] == [len(layers) - 1]

    (rate,) = data["productRates"]
    for layer in layers:
        moved = sum(use["bytes"] for use in layer["reads"] + layer["writes"])
        assert layer["memoryMs"] == pytest.approx(1e3 * moved / data["bytesPerSecond"])
        assert layer["computeMs"] == pytest.approx(1e3 * layer["flops"] / rate["flopsPerSecond"])
        assert layer["timed"] and layer["tactic"]
    assert max(block["bytes"] for block in data["arena"]) == 4 * 2 * 16 * 10 * 10
    for a, b in combinations(data["arena"], 2):
        if a["first"] <= b["last"] and b["first"] <= a["last"]:
            assert (
                a["offset"] + a["bytes"] <= b["offset"] or b["offset"] + b["bytes"] <= a["offset"]
            )


def test_the_page_is_searched_and_names_stay_text(draw, visit):
    path, data = draw(residual_model(), "--shape", "x=1x8x10x10:2x8x10x10:4x8x10x10")
    assert "Copyright (c) 2012-2014 Chris Pettitt" in path.read_text()
    page = visit(path)
    cards, details = page.locator(".card"), page.locator("#details")
    expect(cards).to_have_count(len(data["layers"]))
    expect(page.locator(".port b")).to_have_text(["x", "row", "y"])

    page.keyboard.press("/")
    page.keyboard.type("ONERROR conv")
    expect(page.locator("#rows .row")).to_have_count(1)
    expect(page.locator(".unmatched")).to_have_count(len(data["layers"]) - 1)
    page.keyboard.press("Enter")
    tactic = data["layers"][layer_of(data, HOSTILE)]["tactic"]
    for text in HOSTILE, "float32[2, 16, 10, 10] channels-last", "102 kFLOP", "Floor", tactic:
        expect(details).to_contain_text(text)
    assert page.evaluate("[window.attacked, document.images.length]") == [None, 0]

    details.locator(".link").first.click()
    expect(details).to_contain_text("relu Relu")
    page.keyboard.press("Escape")
    expect(page.locator(".unmatched, .selected")).to_have_count(0)
    for chart in "times", "arena":
        colors = f"""new Set(new Uint32Array({chart}.getContext("2d")
            .getImageData(70, 0, {chart}.width - 70, {chart}.height).data.buffer)).size"""
        assert page.evaluate(colors) > 2
    page.locator("#times").click(position={"x": 70, "y": 10})
    expect(details.locator("h2")).to_contain_text("#0 ")


def test_2000_layers(draw, visit):
    """Each node is a layer, and every product also reads the input: the worst for a layout."""
    nodes = []
    for i in range(1000):
        nodes += [
            helper.make_node("MatMul", [f"v{i}", "v0"], [f"p{i}"], f"block{i}/product"),
            helper.make_node("Tanh", [f"p{i}"], [f"v{i + 1}"], f"block{i}/tanh"),
        ]
    model = parse("(float[8, 8] v0) => (float[8, 8] v1000) { v1000 = Identity(v0) }")
    del model.graph.node[:]
    model.graph.node.extend(nodes)
    path, _ = draw(model)
    page = visit(path, "#1500")
    expect(page.locator(".card")).to_have_count(2000)
    expect(page.locator(".vertex.selected")).to_contain_text("block750/product")
    expect(page.locator(".vertex.selected")).to_be_in_viewport()
    boxes = page.evaluate("""[...document.querySelectorAll(".vertex")]
        .map(vertex => vertex.getBoundingClientRect()).map(box => [box.top, box.bottom])""")
    assert all(top < bottom < below for (top, bottom), (below, _) in pairwise(boxes))

    page.locator("#search").fill("block999/tan")
    page.locator("#rows .row").click()
    expect(page.locator(".vertex.selected")).to_contain_text("#1999 tanh")
    expect(page.locator(".vertex.selected")).to_be_in_viewport()
    page.locator(".far.from button").last.click()
    expect(page.locator(".port").first).to_be_in_viewport()


def test_control_flow(kiln, draw, visit):
    model = parse("""(float[4, 4] x, bool flag, int64 trips) => (float[4, 4] y) {
        a = If(flag) <then_branch = t () => (float[4, 4] r) { r = Exp(x) },
                      else_branch = e () => (float[4, 4] s) { s = Sin(x) }>
        y = Loop(trips, "", a) <body = b (int64 i, bool go, float[4, 4] v)
                                    => (bool on, float[4, 4] w) {
            on = Identity(go)
            w = MatMul(v, x)
        }>
    }""")
    path, data = draw(model, *kiln.input_flags({"flag": np.array(False), "trips": np.array(3)}))
    index = {layer["name"]: i for i, layer in enumerate(data["layers"])}
    layer = {layer["name"]: layer for layer in data["layers"]}
    assert [layer[name]["timed"] for name in ("exp", "sin", "matmul")] == [False, True, True]
    assert (layer["exp"]["parent"], layer["matmul"]["parent"]) == (index["branch"], index["loop"])
    assert layer["matmul"]["flops"] == 3 * 2 * 4**3
    assert layer["matmul"]["bytes"] == 3 * (3 * 4 * 4 * 4)
    assert [index["sin"]] in [use["producers"] for use in layer["loop"]["reads"]]
    assert data["outputs"][0]["producers"] == [index["matmul"]]
    page = visit(path, f"#{index['exp']}")
    expect(page.locator("#details")).to_contain_text("did not run")


def test_a_trace_has_every_run_and_layer(kiln, tmp_path):
    onnx.save(residual_model(), model := tmp_path / "model.onnx")
    flags = ["--device", "cpu", "--runs", 5, "--json", "--trace", tmp_path / "trace.json"]
    report = json.loads(kiln.succeed("bench", model, *flags))
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    slices = [event for event in events if event["ph"] == "X"]
    start, runs, layers = (
        [each for each in slices if each["tid"] == event["tid"]]
        for event in events
        if event["name"] == "thread_name"
    )
    assert {"build", "first run"} <= {each["name"] for each in start}
    assert len(runs) == 5
    assert min(each["dur"] for each in runs) == pytest.approx(1e3 * report["min_ms"], abs=1e-3)
    assert [each["name"] for each in layers] == [layer["name"] for layer in report["layers"]]
    assert any(HOSTILE in each["args"]["nodes"] for each in layers)
    for before, after in pairwise(slices):
        assert after["ts"] == pytest.approx(before["ts"] + before["dur"], abs=1e-4, rel=0)


@pytest.mark.parametrize("command", [("inspect", "--html"), ("bench", "--trace")])
def test_a_wrong_destination_is_refused(kiln, tmp_path, command):
    onnx.save(residual_model(), model := tmp_path / "model.onnx")
    for path, cause in (
        (model, "overwrite the model"),
        (tmp_path, "directory"),
        (tmp_path / "a/b", "No such"),
    ):
        assert cause in kiln.refuse(command[0], model, command[1], path)
    assert onnx.load(model) == residual_model()
