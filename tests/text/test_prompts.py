"""Files of prompts, as people save them."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pgengine.datasets import reading, writing
from pgengine.datasets.columns import ReadOptions
from pgengine.errors import InvalidInput
from tests.text import tiny

PAIRS = ["# Café, please", "12"], ['say "hi"\nthen go', "0.5"]
CSV = 'prompt,reference\n"# Café, please","say ""hi""\nthen go"\n12,0.5\n'


def read(data, **options):
    return reading.read(data if isinstance(data, bytes) else data.encode(), ReadOptions(**options), 2**20)


@pytest.mark.parametrize(
    ("data", "options"),
    [
        (CSV, {}),
        (CSV.encode("utf-8-sig"), {}),
        (CSV.encode("utf-16"), {}),
        (CSV.encode("cp1252"), {"encoding": "cp1252"}),
        ("My prompt list\n\n" + CSV.replace("prompt,reference", " Prompt , Completion ") + ",\n\n", {}),
        ('id;Reference;PROMPT\r\n1;"say ""hi""\nthen go";# Café, please\r\n2;0.5;12\r\n', {}),
        (CSV.replace("prompt,reference", "en,fr"), {"prompt": "en", "reference": "fr"}),
        (tiny.as_file([{"prompt": PAIRS[0][0], "answer": PAIRS[1][0]}, {"answer": 0.5, "prompt": 12}]), {}),
    ],
)
def test_every_way_of_saving_gives_the_same_rows(data, options):
    prompts = reading.from_bytes(read(data, **options).to_bytes())
    assert (prompts.prompts, prompts.references) == PAIRS


def test_one_column_keeps_its_commas_and_hashes():
    prompts = read('prompt\n# Title\nWell, then; go\n\n"a ""b"""\n')
    assert (prompts.prompts, prompts.references) == (["# Title", "Well, then; go", 'a "b"'], None)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (CSV.encode("cp1252"), "encoding: .*cp1252"),
        ("prompt,reference\na,b\nc,\n", "line 3: reference is empty"),
        ("prompt,reference\na, then,b\n", "line 2: 3 cells.*quotes"),
        ("prompt,answer,target\na,b,c\n", "reference: line 1: any of answer,target"),
        ("question,reply\na,b\n", "for text, with the option prompt"),
        ('{"prompt": [{"role": "user"}]}', "line 1: prompt must be one text"),
        ('{"prompt": "a"}\n{"prompt": "b", "reference": "c"}', "line 2: the prompt or the reference has other keys"),
        ("prompt\n" + "a\n" * 10_000, "passes the limit"),
        ("Prompt\nprompt,reference\na,b\n", "line 2: this looks like the header"),
        ("prompt\n", "no rows"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_a_fault_is_named(data, message):
    with pytest.raises(InvalidInput, match=message):
        read(data)


@given(st.lists(st.text(min_size=1).filter(lambda text: text.strip() and "\0" not in text), min_size=1))
def test_a_download_reads_back_and_runs_no_formula(texts):
    prompts = tiny.prompts([{"prompt": text, "reference": "=1+1"} for text in texts])
    assert read(b"".join(writing.write(prompts, "jsonl"))).prompts == texts
    from_csv = read(b"".join(writing.write(prompts, "csv")))
    assert all(back in (text, f"'{text}") for back, text in zip(from_csv.prompts, texts, strict=True))
    assert set(from_csv.references) == {"'=1+1"}


@given(st.lists(st.integers(0, 30)).filter(lambda rows: len(set(rows)) > 2), st.floats(0.01, 0.9), st.randoms())
def test_no_prompt_is_on_both_sides_of_the_split_whatever_the_order(rows, share, random):
    def parts():
        prompts = tiny.prompts([{"prompt": row} for row in rows])
        return [sorted(rows[row] for row in part) for part in prompts.split(share)]

    first = parts()
    random.shuffle(rows)
    assert parts() == first
    assert all(first)
    assert sum(map(len, first)) == len(rows)
    assert sum(len(set(part)) for part in first) == len(set(rows))
