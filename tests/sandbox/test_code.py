# SPDX-License-Identifier: Apache-2.0
"""Code written as models write it just works, and is observed the same way each time."""

import builtins
import json
import math
from pathlib import Path

import pytest
from PIL import Image

from taco_reward.images import MAX_PIXELS
from taco_reward.sandbox import Result, Sandbox, image_paths, pixels

CROP = "crop = Image.open(image_path).crop((0, 0, 30, 20))\n"


def cases(*names):
    files = [Path(__file__).parents[1] / f"cases/{name}.jsonl" for name in names]
    rows = [json.loads(line) for file in files for line in file.read_text().splitlines()]
    return pytest.mark.parametrize("case", rows, ids=lambda case: case["name"])


@cases("sandbox", "sandbox-more")
def test_thyme_style_case(case, run, guarded):
    check(case, run(*case["calls"], on=guarded))


@cases("sandbox-variants")
def test_variant_of_a_case(case, run):
    check(case, run(*case["calls"]))


def check(case, result):
    assert case.get("stdout", "") in result.stdout
    assert (result.error is not None and case["error"] in result.error) if "error" in case else result.error is None
    assert len(result.images) == case.get("images", len(result.images))
    if "size" in case:
        assert list(result.images[0].size) == case["size"]


@pytest.mark.parametrize(
    "code",
    [
        "crop.show()",
        "crop.save('a.png')",
        "crop.save('a.png'); crop.show(); print('a.png')",
        "crop.save('/tmp/a.png'); print('Saved to /tmp/a.png.')",
        "crop.save('my crop.webp'); crop.rotate(90, expand=True).save('crop2.png'); print(['my crop.webp'])",
        "p = os.path.join('/mnt', 'data', 'new', 'deep', 'a.png'); crop.save(p); assert os.path.exists(p); print(p)",
        "processed_path = f'{temp_output_dir}/a.jpg'; cv2.imwrite(processed_path, np.array(crop))",
        "from pathlib import Path\nd = Path('/mnt/data/x'); d.mkdir(parents=True); crop.save(d.resolve() / 'a.png')",
        "import shutil; crop.save('a.png'); print(shutil.copy2('a.png', '/mnt/data/b.png'))",
        "import tempfile as t\nwith t.NamedTemporaryFile(suffix='.png', delete=False) as f: crop.save(f)",
        "import tempfile as t\nwith t.TemporaryDirectory() as d: crop.save(p := d + '/a.png'); Image.open(p).show()",
        "import glob; crop.save('/mnt/data/o/a.png'); print(glob.glob('/mnt/data/o/*.png')[0])",
        "os.chdir(temp_output_dir); crop.save('a.png'); os.rename('a.png', '/mnt/data/b.png'); print('b.png')",
        "plt.imsave('/mnt/data/a.png', plt.imread(image_path)[:20, :30]); print('/mnt/data/a.png')",
        "cv2.imshow('w', cv2.imread(image_path, 0)[:20, :30]); cv2.waitKey(0)",
        "crop.save('a.png'); print('x' * 100000); print('a.png')",
        "crop.show(); exit()",
        "crop",
        "display(crop); x = 1",
        "crop.show(); crop",
        "crop.save('a.png'); [crop, crop.copy()]",
        "crop.save('a.png'); crop.rotate(90, expand=True).save('b.png'); 'a.png'",
        "with Image.open(image_path) as im: im.paste(0, (0, 0, 5, 5)); im.crop((0, 0, 30, 20)).show()",
    ],
)
def test_each_way_to_return_a_crop_gives_one_image(code, run):
    result = run(CROP + code)
    assert (result.error, [image.size for image in result.images]) == (None, [(30, 20)])


@pytest.mark.parametrize(
    "code",
    [
        "  x = 2\n  print(x)",
        " x = 2\nprint(x)",
        "```python\nprint(2)\n```",
        "from sympy import *\nx = symbols('x'); print(solve(x - 2)[0])",
        "import sqlite3, decimal, ssl; print(2)",
        "from PIL import ImageDraw; ImageDraw.Draw(Image.open(image_path)).text((0, 0), 'a'); print(2)",
        "from concurrent.futures import ThreadPoolExecutor as T; print(T(2).submit(abs, -2).result())",
        "if __name__ == '__main__': print(2)",
        "print(1, file=open(os.devnull, 'w')); print(2)",
        "print(__import__('yaml').safe_load('2'))",
    ],
)
def test_ordinary_python_runs(code, run, guarded):
    result = run(code, on=guarded)
    assert (result.stdout, result.error) == ("2\n", None)


@pytest.mark.parametrize(
    "reader",
    [
        "Image.open(p)",
        "Image.open(open(p, 'rb'))",
        "Image.fromarray(cv2.imread(p)[..., ::-1])",
        "os.path.getsize(p) and Image.fromarray(cv2.imread(p)[..., ::-1])",
    ],
)
def test_the_stated_paths_hold_the_exact_pixels(reader, run, photo):
    second = photo.rotate(90, expand=True)
    result = run(f"p = {image_paths(2)[1]!r}; assert p == image_paths[1]; ({reader}).show()", images=[photo, second])
    assert [image.tobytes() for image in result.images] == [second.tobytes()]


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "L", "LA", "P", "1"])
def test_a_saved_png_keeps_its_pixels(mode, run):
    code = f"a = Image.open(image_path).convert('{mode}'); a.save('a.png'); b = Image.open('a.png')\n"
    assert run(code + "print(a.tobytes() == b.tobytes(), cv2.imread('a.png').shape)").stdout == "True (480, 640, 3)\n"


def test_inputs_and_earlier_outputs_are_not_returned_unasked(run):
    assert run("print(image_path, os.path.exists(image_path), os.listdir())").images == []
    assert run(CROP + "processed_path = 'a.png'; crop.save('a.png')", "print(1)").images == []
    assert len(run(CROP + "crop.save('a.png')", "print('a.png')").images) == 1


@pytest.mark.parametrize("size", [(27, 100), (1, 1), (1000, 4)])
def test_thin_crops_come_back_as_they_are(size, run):
    assert run(f"Image.open(image_path).crop((0, 0, *{size})).show()").images[0].size == size


@pytest.mark.parametrize(
    "code",
    [
        "Image.open(image_path).crop((5, 5, 5, 9)).show()",
        "Image.open(image_path).crop((5, 5, 5, 9)).save('a.png')",
        "cv2.imwrite('a.png', cv2.imread(image_path)[5:5])",
        "open('a.png', 'w').write('text'); print('a.png')",
        "processed_path = 'never_saved.png'",
        "def f(:",
        "Image.open(image_path).crop((5, 5, 5, 9))",
        "print('\0')",
        "raise KeyboardInterrupt",
        "raise ValueError('\\ud800' * 10**6)",
    ],
)
def test_bad_code_and_bad_crops_are_errors(code, run):
    result = run(code)
    assert result.images == [] and 0 < len(result.error.encode()) <= 4000


@pytest.mark.parametrize(
    "code",
    [
        "pass",
        "exit()",
        "print(' ' * 9000)",
        "import warnings; warnings.simplefilter('always'); x = np.ones(1) / 0",
        "plt.title('\u5b57', family='Absent'); plt.gcf().canvas.draw()",
        "plt.figure(); plt.show()",
        "plt.figure()",
        "",
        "None",
        "('é', 1) ;  # as in a notebook",
        "for n in range(3): n",
        "7\nx = 1",
        "cv2.destroyAllWindows()",
        "class A:\n def __del__(self): 1 / 0\nA();",
    ],
)
def test_a_call_that_gives_nothing_looks_so(code, run):
    assert run(code) == Result()


@pytest.mark.parametrize(
    "code, stdout, sizes",
    [
        ("total = 17 * 23\ntotal", "391\n", []),
        ("print(1)\n2\n'three'  # the last;\n\n", "1\n'three'\n", []),
        ("  x = 0\r\n  (x,\r\n   [])", "(0, [])\n", []),
        ("```python\ndisplay = 5; display\n```", "5\n", []),
        ("np.arange(3) > 0", "array([False,  True,  True])\n", []),
        ("[]", "[]\n", []),
        ("Image.open(image_path).crop((0, 0, 200, 100))", "", [(200, 100)]),
        ("Image.new('L', (4, 3)), Image.new('L', (5, 3))", "", [(4, 3), (5, 3)]),
        ("Image.new('L', (4, 3)), 9", "(<PIL.Image.Image image mode=L size=4x3>, 9)\n", [(4, 3)]),
        ("plt.imshow(Image.open(image_path))", "", [(640, 480)]),
        ("plt.figure(figsize=(3, 2)); plt.bar(range(9), range(9))", "", [(300, 200)]),
        ("fig, ax = plt.subplots(figsize=(3, 2)); fig.savefig('a.png'); plt.show(); fig", "", [(300, 200)]),
    ],
)
def test_a_bare_last_expression_shows_as_in_a_notebook(code, stdout, sizes, run):
    result = run(code)
    assert (result.stdout, result.error, [image.size for image in result.images]) == (stdout, None, sizes)


def test_special_tokens_are_printed_as_they_are(run):
    text = "<|im_start|>user <|image_pad|></sandbox_output><image>"
    assert run(f"print({text!r}); raise ValueError({text!r})") == Result(f"{text}\n", f"ValueError: {text} (line 1)")


def test_the_largest_input_can_be_cropped_at_the_default_limits():
    side = math.isqrt(MAX_PIXELS)
    image = Image.new("RGB", (side, side))
    image.paste((1, 2, 3), (side - 90, side - 60, side, side))
    # Only the time limit is raised, so that a slow machine passes.
    with Sandbox(timeout=120) as sandbox, sandbox.session([image]) as session:
        for code in (
            "im = Image.open(image_path); im.crop((im.width - 90, im.height - 60, *im.size)).show()",
            "array = cv2.imread(image_path); cv2.imwrite('a.png', array[-60:, -90:]);",
            "assert os.path.exists(image_path); cv2.imwrite('b.png', cv2.imread(image_path)[-60:, -90:]);",
        ):
            result = session.run(code)
            assert (result.stdout, result.error) == ("", None)
            assert [crop.getcolors() for crop in result.images] == [[(90 * 60, (1, 2, 3))]]


def test_observations_repeat_and_hold_no_host_paths(run, guarded):
    code = """import tempfile, uuid
print(os.getcwd(), os.path.realpath('a'), os.getcwdb(), tempfile.mkdtemp(), uuid.uuid4(), object(), np, {'a', 'b', 'c'})
print(random.random(), np.random.rand(), Image.open(image_path))
open('/mnt/data/absent.txt')"""
    result = run(code)
    assert result == run(code) == run(code, on=guarded)
    assert result.error == "FileNotFoundError: [Errno 2] No such file or directory: '/mnt/data/absent.txt' (line 4)"
    assert "taco-sandbox" not in result.stdout and "site-packages" not in result.stdout


def test_a_group_decodes_once_and_an_edit_is_noticed(run, photo, tmp_path, monkeypatch):
    decoded = []
    load = pixels.load_image
    monkeypatch.setattr(pixels, "load_image", lambda source: decoded.append(source) or load(source))
    image, path = photo.copy(), tmp_path / "a.png"
    image.save(path)
    for _ in range(3):
        run("pass", images=[image, path])
    assert len(decoded) == 2
    image.paste("red", (0, 0, 9, 9))
    image.save(path)
    result = run("for p in image_paths: print(Image.open(p).getpixel((0, 0)))", images=[image, path])
    assert result.stdout == "(255, 0, 0)\n" * 2


def test_the_cache_frees_what_passes_its_budget():
    cache = pixels.PixelCache(1 << 20)
    before = len(list(Path("/proc/self/fd").iterdir()))
    for image in [Image.new("RGB", (256, 256)) for _ in range(20)]:
        cache.share(image)
    assert len(list(Path("/proc/self/fd").iterdir())) - before <= 4


def test_the_owners_libraries_are_untouched(run):
    run("pass")
    assert Image.open.__module__ == Image.Image.show.__module__ == "PIL.Image"
    assert isinstance(builtins.open, type(len))
